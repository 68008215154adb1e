// The overview's cards on what tenants use, and on what has been left behind.
import { ifMatch, send } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { ago, fullName, number, size } from '../../lib/format.js';
import { link } from '../../lib/routes.js';
import { mayEdit } from '../../lib/session.js';
import { order } from '../../ui/order.js';
import { badge, button, card, note, table } from '../../ui/parts.js';

const shown = 20;

export function usage(tenants, ledger) {
  const reserved = new Map(ledger.map((row) => [row.tenant, row.reserved]));
  return card('Usage by tenant', h('span.muted', 'Reserved this month'),
    table(['Tenant', '#Instances', '#CPU hours', '#Memory GiB‑h', '#Disk GiB‑h'], tenants.map(({ name, used, quota }) => [
      h('a.name', { href: link(['instances'], { tenant: name }) }, name),
      [number(used?.instances), quota?.instances !== undefined && h('span.muted', ` of ${number(quota.instances)}`)],
      ...['cpu_hours', 'memory_gib_hours', 'disk_gib_hours'].map((field) => number(reserved.get(name)?.[field])),
    ])));
}

function leftovers(title, all, { none, command, describe }) {
  return card(title, null,
    all.length ? h('ul.rows', all.slice(0, shown).map((item) => h('li', describe(item)))) : note(none),
    all.length > shown && note(`“${command}” lists all ${number(all.length)}.`));
}

const destroy = (verb, ask, path, done, reload, headers) =>
  button(verb, null, () => order({ ask: { ...ask, verb, danger: true }, run: () => send('DELETE', path, { headers }), done }).then(reload), '.small.caution');

export const releasedVolumes = (all, reload) => leftovers('Released volumes', all, {
  none: 'None. A deleted instance’s volumes wait here until someone destroys them.',
  command: 'regent volumes',
  describe: (v) => [
    h('div.entry', h('strong', `${fullName(v)}: ${v.volume}`), v.state === 'purging' ? badge(v.state) : mayEdit() && destroy('Destroy',
      { title: `Destroy the volume ${v.volume} of ${v.name}?`, body: 'Its data is lost for good.' }, `volumes/${v.id}`, 'Destroying the volume', reload, ifMatch(v.revision))),
    h('p.muted', `Tenant ${v.tenant} · ${v.size_mb ? size(v.size_mb * v.copies) : 'size unknown'}`, v.released_at && [' · released ', ago(v.released_at)]),
  ],
});

export const orphans = (all, reload) => leftovers('Orphans', all, {
  none: 'None. Everything that runs belongs to an instance.',
  command: 'regent orphans',
  describe: (o) => [
    h('div.entry', h('strong', fullName(o)), destroy('Remove',
      { title: `Remove the orphan ${o.name}?`, body: 'It is stopped for good. To keep it, create the instance again instead.' }, `orphans/${o.id}`, 'Removing the orphan', reload)),
    h('p.muted', `Tenant ${o.tenant} · found `, ago(o.since)),
  ],
});
