// The live list. All instances are held in memory, and one page of them is drawn.
import { h, put, region } from '../lib/dom.js';
import { number } from '../lib/format.js';
import { instanceLink, link, remember } from '../lib/routes.js';
import { isAdmin, mayEdit } from '../lib/session.js';
import { watch } from '../lib/watch.js';
import { icon } from '../ui/icons.js';
import { badge, heading, labels, mark, toneOf } from '../ui/parts.js';
import { empty, failure, loading } from '../ui/states.js';

const pageSize = 50;
const redrawMs = 100;
const states = ['running', 'starting', 'degraded', 'failed', 'stopping', 'stopped', 'suspended', 'deleting', 'unknown'];

const searchable = new WeakMap();
function textOf(i) {
  if (!searchable.has(i)) {
    const tags = Object.entries(i.labels ?? {}).map((pair) => pair.join('='));
    searchable.set(i, `${i.tenant} ${i.location}/${i.family}/${i.name} ${tags.join(' ')}`.toLowerCase());
  }
  return searchable.get(i);
}

function select(instances, filter) {
  const words = (filter.q ?? '').toLowerCase().split(/\s+/).filter(Boolean);
  const found = { matches: [], tally: {}, location: new Set(), family: new Set(), tenant: new Set() };
  const fields = ['location', 'family', 'tenant'];
  for (const i of instances.values()) {
    for (const field of fields) found[field].add(i[field]);
    if (fields.some((f) => filter[f] && filter[f] !== i[f]) || !words.every((word) => textOf(i).includes(word))) continue;
    found.tally[i.status.state] = (found.tally[i.status.state] ?? 0) + 1;
    if (!filter.state || filter.state === i.status.state) found.matches.push(i);
  }
  found.matches.sort((a, b) => ((a.name === b.name ? a.id < b.id : a.name < b.name) ? -1 : 1));
  return found;
}

function row(i) {
  const { state, reason, pending_reason: pending, replicas, endpoints } = i.status;
  return h('tr',
    h('td', h('div.named', mark(i.family), h('div', h('a.name', { href: instanceLink(i) }, i.name), h('span.muted', `${i.location}/${i.family}`)))),
    h('td', badge(state), (reason || pending) && h('span.reason.wide', { title: reason || pending }, reason || pending)),
    h('td.wide.muted', replicas.length ? `${replicas.filter((r) => r.ready).length} of ${replicas.length}` : '–'),
    h('td.wide', h('code', Object.values(endpoints)[0]?.[0])),
    isAdmin() && h('td.wide', i.tenant),
    h('td.wide', h('div.labels', labels(i.labels).slice(0, 3))));
}

const create = () => mayEdit() && h('a.button.primary', { href: '#/catalogue' }, icon('plus'), 'New instance');

export function instancesPage({ query }, signal) {
  const filter = { ...query };
  let [instances, synced, page, timer] = [new Map(), false, 0, null];

  function narrow(change) {
    Object.assign(filter, change);
    page = 0;
    remember(link(['instances'], filter));
    draw();
  }
  function turn(by) {
    page += by;
    draw();
  }

  const search = h('input', {
    type: 'search', value: filter.q, placeholder: 'Filter by name or label', 'aria-label': 'Filter by name or label',
    oninput: () => narrow({ q: search.value }),
  });
  const menus = [['location', 'All locations'], ['family', 'All families'], isAdmin() && ['tenant', 'All tenants']].filter(Boolean).map(([field, all]) => {
    const [menu, fill] = region('select', (values) => ['', ...values].map((value) => h('option', { value, selected: value === (filter[field] ?? '') }, value || all)));
    menu.ariaLabel = field;
    menu.addEventListener('change', () => narrow({ [field]: menu.value }));
    return { menu, fill: (found) => fill([...new Set([...found[field], filter[field]])].filter(Boolean).sort()) };
  });
  const [chips, drawChips] = region('div.chips', (tally, chosen) => {
    const chip = (state, n) => h(`button.chip.${toneOf(state)}`, { 'aria-pressed': String(state === chosen), onclick: () => narrow({ state }) },
      state || 'all', h('b', number(n)));
    return [chip('', Object.values(tally).reduce((a, b) => a + b, 0)), states.filter((s) => tally[s] || s === chosen).map((s) => chip(s, tally[s]))];
  });
  const [rows, drawRows] = region('div', (shown, any, complete) => {
    if (shown.length) {
      const wide = ['Ready', 'Endpoint', isAdmin() && 'Tenant', 'Labels'].filter(Boolean);
      return h('table.instances', h('thead', h('tr', h('th', 'Name'), h('th', 'State'), wide.map((name) => h('th.wide', name)))), h('tbody', shown.map(row)));
    }
    if (!complete) return loading();
    return any
      ? empty('search', 'Nothing matches', 'No instance passes all of these filters.', h('a.button', { href: '#/instances' }, 'Clear the filters'))
      : empty('instances', 'No instances yet', 'Pick a kind of service from the catalogue, and it runs in seconds.', create());
  });
  const [pager, drawPager] = region('footer.pager', (first, total) => total > pageSize && [
    h('span.muted', `${number(first + 1)}–${number(Math.min(first + pageSize, total))} of ${number(total)}`),
    h('button.button', { disabled: first === 0, onclick: () => turn(-1) }, 'Previous'),
    h('button.button', { disabled: first + pageSize >= total, onclick: () => turn(1) }, 'Next'),
  ]);

  function draw() {
    timer = null;
    const found = select(instances, filter);
    page = Math.max(0, Math.min(page, Math.ceil(found.matches.length / pageSize) - 1));
    for (const { fill } of menus) fill(found);
    drawChips(found.tally, filter.state ?? '');
    drawRows(found.matches.slice(page * pageSize, (page + 1) * pageSize), instances.size > 0, synced);
    drawPager(page * pageSize, found.matches.length);
  }

  watch({}, signal, (...latest) => {
    const first = !instances.size;
    [instances, synced] = latest;
    timer ??= setTimeout(draw, first ? 0 : redrawMs);
  }).catch((error) => put(rows, failure(error)));

  addEventListener('keydown', (event) => {
    if (event.key !== '/' || event.target.matches('input, select')) return;
    event.preventDefault();
    search.focus();
  }, { signal });

  draw();
  return h('div.page',
    heading('Instances', 'Every service, as it is right now.', create()),
    h('div.filters', h('div.search', icon('search'), search, h('kbd.wide', '/')), menus.map(({ menu }) => menu)),
    chips,
    h('div.card', rows, pager));
}
