// Shows what a dry run found.
import { count } from '../../lib/format.js';
import { changes, note } from '../../ui/parts.js';
import { callout } from '../../ui/states.js';

function describeInheritedState({ orphan, volumes = [], secrets = [], immutable_options: options = {} }) {
  const parts = [
    ...(orphan ? [`the orphan ${orphan} and its data`] : []),
    ...volumes.map(({ volume }) => `the data in volume ${volume}`),
    ...secrets.map((name) => `the secret ${name}`),
    ...Object.keys(options).map((name) => `the immutable option ${name}`),
  ];
  return `It takes over ${new Intl.ListFormat('en').format(parts)}. To start empty, choose another name.`;
}

function effect({ action, restarts, inherits }) {
  if (inherits) return callout('warn', 'Ready to create, with the data of an earlier instance', describeInheritedState(inherits));
  if (action === 'create') return callout('info', 'Ready to create', 'It passes every check.');
  if (!restarts?.length) return callout('info', 'Nothing restarts', 'This change leaves the running replicas alone.');
  const [{ causes, manual }] = restarts;
  const why = `${count(causes.length, 'part')} of its workload would change: ${causes.join(', ')}.`;
  return callout('warn', manual ? 'This waits for your next restart' : 'This restarts the instance', why);
}

export const previewOf = (preview) => (preview.action === 'none'
  ? note('Nothing would change.')
  : [effect(preview), preview.changes?.length > 0 && changes(preview.changes)]);
