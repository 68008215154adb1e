// What a page shows while it loads, when it has nothing, and when it fails.
import { h } from '../lib/dom.js';
import { sentence } from '../lib/format.js';
import { icon } from './icons.js';

export const loading = () => h('div.empty', { role: 'status' }, h('span.spinner'), h('p', 'Loading…'));

export const empty = (symbol, title, advice, action) =>
  h('div.empty', h('span.emblem', icon(symbol)), h('h2', title), h('p', advice), action);

export function failure(error, retry) {
  const titles = { 403: 'Your token may not see this', 404: 'Not found' };
  return empty('alert', titles[error.status] ?? 'That did not work', sentence(error.message), h('div.actions',
    retry && h('button.button', { onclick: retry }, 'Try again'),
    h('a.button', { href: '#/instances' }, 'Go to instances')));
}

// The lines after the first are a program's output.
export function callout(tone, title, text) {
  const [first, ...output] = text.split('\n');
  return h(`div.callout.${tone}`, icon(tone === 'info' ? 'info' : 'alert'),
    h('div', title && h('strong', title), h('p', sentence(first)), output.length > 0 && h('pre', output.join('\n'))));
}
