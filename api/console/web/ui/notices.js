// Short messages at the foot of the window.
import { h } from '../lib/dom.js';
import { sentence } from '../lib/format.js';
import { icon } from './icons.js';

const notices = document.getElementById('notices');
const reconnecting = h('div.notice.reconnecting', h('span.spinner'), 'Reconnecting. What you see may be out of date.');
const waiters = new Set();

export function notify(message, tone = 'good') {
  const notice = h(`div.notice.${tone}`, icon(tone === 'good' ? 'check' : 'alert'), message);
  notices.append(notice);
  setTimeout(() => notice.remove(), tone === 'good' ? 3500 : 10000);
}

export const notifyFailure = (error) => error.name !== 'AbortError' && notify(sentence(error.message), 'bad');

// The notice shows while any request waits for a controller.
export function setReconnecting(waiter, waiting) {
  if (waiting) waiters.add(waiter);
  else waiters.delete(waiter);
  if (!waiters.size) reconnecting.remove();
  else if (!reconnecting.isConnected) notices.prepend(reconnecting);
}
