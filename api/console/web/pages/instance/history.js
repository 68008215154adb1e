// What happened to an instance, and who changed it.
import { ifMatch } from '../../lib/api.js';
import { h, region } from '../../lib/dom.js';
import { ago, sentence } from '../../lib/format.js';
import { mayEdit } from '../../lib/session.js';
import { notifyFailure } from '../../ui/notices.js';
import { order } from '../../ui/order.js';
import { button, card, changes, note } from '../../ui/parts.js';
import { previewOf } from '../editor/preview.js';
import { isManaged } from './actions.js';

export function eventsTab({ api, signal }) {
  const [element, draw] = region('div', (events) => card('Events', null, events.length
    ? h('ol.timeline', events.toReversed().map((e) => h('li',
      h('div.entry', h('strong', sentence(e.type.replaceAll('_', ' '))), ago(e.time)),
      h('p.verbatim', sentence(e.message)))))
    : note('Nothing has happened yet.')));
  return { element, update: async () => draw((await api.get('/events', { signal })).items) };
}

async function rollBack(api, current, revision) {
  const options = { body: { revision }, headers: ifMatch(current) };
  const { preview } = await api.send('POST', '/rollback', { ...options, query: { dry_run: true } });
  await order({
    ask: { title: `Roll back to revision ${revision}?`, body: previewOf(preview), verb: 'Roll back' },
    run: () => api.send('POST', '/rollback', options),
    done: `Rolled back to revision ${revision}`,
  });
}

export function historyTab({ api, signal }) {
  const [element, draw] = region('div', (revisions, current, editable) => card('History', h('span.muted', 'The last ten revisions'),
    h('ol.timeline', revisions.map((r, i) => h('li',
      h('div.entry',
        h('div', h('strong', sentence(r.action)), h('p.muted', `Revision ${r.revision} · ${r.by} · `, ago(r.time))),
        i === 0 && h('span.label', 'current'),
        editable && JSON.stringify(r.spec) !== JSON.stringify(revisions[0].spec)
          && button('Roll back', null, () => rollBack(api, current, r.revision).catch(notifyFailure), '.small')),
      r.changes && changes(r.changes))))));
  return {
    element,
    update: async (instance) => draw((await api.get('/history', { signal })).items, instance.revision, mayEdit() && !isManaged(instance)),
  };
}
