// How to reach an instance, what it runs with, and its replicas.
import { h, region } from '../../lib/dom.js';
import { plain } from '../../lib/json.js';
import { badge, card, facts, labels, note, table } from '../../ui/parts.js';
import { connection } from './connection.js';

function options(chosen, defaults) {
  const names = Object.keys({ ...defaults, ...chosen }).sort();
  const show = (value) => h('code', plain(value) || '""');
  return card('Options', null, names.length
    ? facts(names.map((name) => [name, name in chosen ? show(chosen[name]) : [show(defaults[name]), h('span.label', 'default')]]))
    : note('This family has no options.'));
}

const replicas = (list) => card('Replicas', null, list.length
  ? table(['Replica', 'State', 'Node', '#Restarts'], list.map((r) => [r.index, badge(r.ready ? 'ready' : 'not ready'), r.node, r.restarts]))
  : note('None is running.'));

function details(i) {
  const { current_hash: current, expected_hash: expected } = i.status;
  return card('Details', null, facts([
    ['Updates', i.updates ?? 'automatic'],
    i.idle_timeout && ['Suspends after', `${i.idle_timeout} idle`],
    i.labels && ['Labels', h('div.labels', labels(i.labels))],
    ['Revision', String(i.revision)],
    current && ['Running workload', h('code', current)],
    expected && expected !== current && ['Expected workload', h('code', expected)],
    ['ID', h('code', i.id)],
  ]));
}

export function summaryTab(context) {
  const reach = connection(context);
  const [chosen, drawOptions] = region('div', options);
  const [copies, drawReplicas] = region('div', replicas);
  const [rest, drawDetails] = region('div', details);
  let latest;
  async function loadOptions() {
    const defaults = await context.api.get('/defaults', { signal: context.signal });
    drawOptions(latest.options ?? {}, defaults);
  }
  return {
    element: h('div.columns', h('div.stack', reach.element, copies), h('div.stack', chosen, rest)),
    update(instance) {
      latest = instance;
      drawReplicas(instance.status.replicas);
      drawDetails(instance);
      return Promise.all([loadOptions(), reach.update(instance)]);
    },
  };
}
