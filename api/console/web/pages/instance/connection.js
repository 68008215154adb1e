// Endpoints, and the outputs and secrets, which are not fetched until they are asked for.
import { ifMatch } from '../../lib/api.js';
import { h, region } from '../../lib/dom.js';
import { mayEdit } from '../../lib/session.js';
import { icon } from '../../ui/icons.js';
import { notify, notifyFailure } from '../../ui/notices.js';
import { order } from '../../ui/order.js';
import { button, card, facts, note } from '../../ui/parts.js';

function copyable(name, text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => notify(`Copied ${name}`), notifyFailure);
  // Browsers offer the clipboard only over HTTPS and on loopback.
  return [name, h('div.copyable', h('code', text),
    navigator.clipboard && h('button.tool', { 'aria-label': `Copy ${name}`, title: 'Copy', onclick: copy }, icon('copy')))];
}

export function connection({ api, family, instance, signal }) {
  // A family that the tenant may no longer read could have anything.
  const workload = family.workload ?? { ports: {}, env_secrets: true };
  let revealed = false;
  let loads = 0;

  // Only the latest load is drawn, so that a late answer never undoes Hide or shows an old secret.
  async function load() {
    const mine = ++loads;
    const [outputs, secrets] = revealed ? await Promise.all([api.get('/outputs', { signal }), api.get('/secrets', { signal })]) : [];
    if (mine === loads) draw(instance.status.endpoints, revealed ? Object.entries({ ...secrets, ...outputs }) : null);
  }
  function show(on) {
    revealed = on;
    return load().catch(notifyFailure);
  }
  const rotate = ({ revision }) => order({
    ask: { title: 'Rotate the secrets?', body: 'The instance restarts with new ones, and the old ones stop working.', verb: 'Rotate' },
    run: () => api.send('POST', '/secrets/rotate', { headers: ifMatch(revision) }),
    done: 'Rotating the secrets',
  });

  const [element, draw] = region('div', (endpoints, values) => {
    const concealed = mayEdit() ? Object.keys({ ...family.secrets, ...family.outputs }) : [];
    const rows = [
      ...Object.entries(endpoints).flatMap(([port, addresses]) => addresses.map((address) => copyable(`${port} endpoint`, address))),
      ...(values?.map(([name, text]) => copyable(name, text)) ?? concealed.map((name) => [name, h('span.muted', { 'aria-label': 'hidden' }, '••••••••••••')])),
    ];
    return card('Connection',
      mayEdit() && h('div.actions',
        (concealed.length > 0 || workload.env_secrets) && button(values ? 'Hide' : 'Reveal', 'eye', () => show(!values), '.small'),
        Object.values(family.secrets ?? {}).some((secret) => secret.generate) && button('Rotate', 'restart', () => rotate(instance), '.small')),
      rows.length ? facts(rows) : note(workload.ports ? 'No replica is ready to be reached.' : 'It listens on no port.'));
  });

  return {
    element,
    update(latest) {
      instance = latest;
      return load();
    },
  };
}
