// The small pieces that pages are made of.
import { h } from '../lib/dom.js';
import { plain } from '../lib/json.js';
import { icon } from './icons.js';

const tones = {
  running: 'good', good: 'good', healthy: 'good', ready: 'good', leader: 'info',
  starting: 'info', stopping: 'info', deleting: 'info', purging: 'info', updating: 'info',
  degraded: 'warn', oversized: 'warn', paused: 'warn', held: 'warn', 'not ready': 'warn',
  failed: 'bad', starved: 'bad', halted: 'bad', unreachable: 'bad', broken: 'bad',
};

export const toneOf = (state) => tones[state] ?? 'quiet';
export const badge = (state) => h(`span.badge.${toneOf(state)}`, { 'data-state': state }, state);

// A family's mark takes its colour from its name, so that it is the same everywhere.
export function mark(family) {
  const element = h('span.mark', { 'aria-hidden': 'true' }, family.slice(0, 2));
  element.style.setProperty('--hue', [...family].reduce((hue, c) => (hue * 41 + c.charCodeAt(0)) % 360, 4));
  return element;
}

export const labels = (map = {}) => Object.entries(map).map(([key, value]) => h('span.label', value ? `${key}=${value}` : key));

export function heading(title, subtitle, ...actions) {
  document.title = `${title} · Regent`;
  return h('header.heading', h('div', h('h1', title), h('p', subtitle)), h('div.actions', actions));
}

export const crumbs = (...links) => h('nav.crumbs', { 'aria-label': 'Breadcrumb' }, links.map(([text, href]) => h('a', { href }, text)));

export const card = (title, aside, ...body) => h('section.card', h('header', h('h2', title), aside), body);

export const note = (text) => h('p.note', text);

export const facts = (pairs) => h('dl.facts', pairs.filter(Boolean).map(([name, value]) => h('div', h('dt', name), h('dd', value))));

// A column's name that starts with # holds numbers.
export function table(columns, rows) {
  const kind = (i) => (columns[i].startsWith('#') ? '.number' : '');
  return h('div.scroll', h('table',
    h('thead', h('tr', columns.map((name, i) => h(`th${kind(i)}`, { scope: 'col' }, name.replace('#', ''))))),
    h('tbody', rows.map((cells) => h('tr', cells.map((cell, i) => h(`td${kind(i)}`, cell)))))));
}

// bar draws shares of a whole, each as [tone, amount].
export function bar(total, ...shares) {
  return h('div.bar', { 'aria-hidden': 'true' }, shares.filter(([, amount]) => amount > 0).map(([tone, amount]) => {
    const share = h(`span.${tone}`);
    share.style.width = `${Math.min(100, (100 * amount) / total)}%`;
    return share;
  }));
}

export const changes = (list) => h('ul.changes', list.map(({ field, from, to }) => h('li',
  h('code', field),
  from !== undefined && h('del', plain(from) || '""'),
  to !== undefined && h('ins', plain(to) || '""'))));

// button keeps a second click from repeating an action that is under way.
export function button(text, symbol, action, classes = '') {
  const element = h(`button.button${classes}`, { type: 'button' }, symbol && icon(symbol), text);
  element.addEventListener('click', async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    try {
      await action();
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}
