// Turns numbers and times into short text.
import { h } from './dom.js';

const numbers = new Intl.NumberFormat('en', { maximumFractionDigits: 2 });
const relative = new Intl.RelativeTimeFormat('en');
const units = [['day', 86400], ['hour', 3600], ['minute', 60]];

export const number = (n) => numbers.format(Number(n ?? 0));
export const count = (n, noun) => `${number(n)} ${noun}${Number(n) === 1 ? '' : 's'}`;
export const cores = (n) => (n > 0 && n < 0.005 ? '< 0.01 cores' : count(n, 'core'));
export const size = (mb) => (mb >= 1024 ? `${number(Math.round(mb / 102.4) / 10)} GiB` : `${number(Math.round(mb * 10) / 10)} MiB`);
// A name or a path at the start stays as it is.
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*( |$))/, (first) => first.toUpperCase());
export const fullName = (i) => `${i.location}/${i.family}/${i.name}`;

function since(timestamp) {
  const seconds = (Date.now() - new Date(timestamp)) / 1000;
  const unit = units.find(([, length]) => seconds >= length);
  return unit ? relative.format(-Math.floor(seconds / unit[1]), unit[0]) : 'just now';
}

export const ago = (timestamp) => h('time', { datetime: timestamp, title: new Date(timestamp).toLocaleString() }, since(timestamp));

setInterval(() => {
  for (const time of document.querySelectorAll('time')) time.textContent = since(time.dateTime);
}, 30000);
