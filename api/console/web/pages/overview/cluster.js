// The overview's cards on controllers, locations, rollouts and manifest folders.
import { getOnce, ifMatch, send } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { ago, count, number, sentence, size } from '../../lib/format.js';
import { link } from '../../lib/routes.js';
import { isAdmin } from '../../lib/session.js';
import { notifyFailure } from '../../ui/notices.js';
import { order } from '../../ui/order.js';
import { badge, bar, button, card, note } from '../../ui/parts.js';

const rows = (items) => h('ul.rows', items.map((item) => h('li', item)));
const reason = (text) => text && h('p.muted.verbatim', sentence(text));

export const controllers = (all, since, store) => card('Controllers', store && h('span.muted', store === 'consul' ? 'Consul' : 'Embedded store'),
  all.length ? rows(all.map((c) => [
    h('div.entry', h('strong', c.name), badge(c.silent ? 'unreachable' : c.leader ? 'leader' : 'standby')),
    h('p.muted', `Version ${c.version}`, c.leader && since && [' · took the lead ', ago(since)]),
  ])) : note('They cannot be listed while the store is away.'));

function capacity(nodes, title, field, format) {
  // What one node cannot measure is unknown for the whole location.
  const total = (part) => (nodes.every((n) => n[part]) ? nodes.reduce((sum, n) => sum + Number(n[part][field]), 0) : null);
  const [whole, reserved, used] = ['capacity', 'reserved', 'used'].map(total);
  return h('div.meter',
    h('div.entry', h('span', title), h('span.muted', reserved === null ? format(whole) : `${format(reserved)} of ${format(whole)} reserved`)),
    bar(whole, [reserved > 0.9 * whole ? 'warn' : 'info', reserved]),
    used !== null && h('span.muted', `${format(used)} in use`));
}

export const locations = (all) => card('Locations', null, rows(all.map((l) => [
  h('div.entry',
    h('a.name', { href: link(['instances'], { location: l.name }) }, l.name),
    h('span.muted', [l.engine, l.nodes && count(l.nodes.length, 'node'), l.healthy && !l.enforces_limits && 'limits not enforced'].filter(Boolean).join(' · ')),
    badge(!l.healthy ? 'unreachable' : l.paused ? 'paused' : 'healthy')),
  reason(l.reason),
  l.nodes && h('div.meters', capacity(l.nodes, 'CPU', 'cpu', number), capacity(l.nodes, 'Memory', 'memory_mb', size)),
])));

function rollout(name, r, reload) {
  const stages = ['updated', 'updating', 'failed', 'skipped', 'waiting'].filter((stage) => r[stage]);
  const resume = () => getOnce(`families/${name}`).then(({ revision }) => order({
    ask: { title: `Resume the rollout of ${name}?`, body: 'The change goes on to the instances that are still waiting for it.', verb: 'Resume' },
    run: () => send('POST', `families/${name}/resume`, { headers: ifMatch(revision) }),
    done: `Resumed the rollout of ${name}`,
  })).then(reload, notifyFailure);
  return [
    h('div.entry', h('a.name', { href: link(['instances'], { family: name }) }, name), badge(r.state === 'halted' ? 'halted' : 'updating'),
      r.state === 'halted' && isAdmin() && button('Resume', null, resume, '.small')),
    bar(stages.reduce((n, stage) => n + r[stage], 0), ['good', r.updated], ['info', r.updating], ['bad', r.failed], ['quiet', r.skipped]),
    h('p.muted', stages.map((stage) => `${number(r[stage])} ${stage}`).join(' · ')),
    reason(r.reason),
  ];
}

export const rollouts = (byFamily, reload) => card('Rollouts', null, Object.keys(byFamily).length
  ? rows(Object.entries(byFamily).map(([name, r]) => rollout(name, r, reload)))
  : note('No change to a family is under way.'));

export const sources = (all) => all.length > 0 && card('Manifest folders', null, rows(all.map((s) => [
  h('div.entry', h('code', s.path), badge(s.ready ? 'ready' : s.held ? 'held' : 'broken')),
  h('p.muted', count(s.documents, 'document'), s.applied_at && [' · applied ', ago(s.applied_at)]),
  [s.reason, ...(s.errors ?? [])].map(reason),
])));
