// What an editor can do to an instance.
import { ifMatch } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { instanceLink } from '../../lib/routes.js';
import { icon } from '../../ui/icons.js';
import { order } from '../../ui/order.js';
import { button } from '../../ui/parts.js';

export const isManaged = (instance) => instance.source !== 'api';

function remove({ name, revision }, api) {
  const purge = h('input', { type: 'checkbox' });
  return order({
    ask: {
      title: `Delete ${name}?`,
      body: [
        h('p', 'It stops for good. Its volumes are kept, and come back if you create it again.'),
        h('label.check', purge, 'Destroy its volumes too. This cannot be undone.'),
      ],
      verb: 'Delete',
      danger: true,
    },
    run: () => api.send('DELETE', '', { query: { purge: purge.checked }, headers: ifMatch(revision) }),
    done: `Deleting ${name}`,
  });
}

export function actions(instance, api) {
  const { name, active, revision, status } = instance;
  if (status.state === 'deleting') return [];
  const act = (text, verb, done, body) => button(text, verb, () => order({
    ask: body && { title: `${text} ${name}?`, body, verb: text },
    run: () => api.send('POST', `/${verb}`, { headers: ifMatch(revision) }),
    done: `${done} ${name}`,
  }));
  const suspended = status.state === 'suspended';
  const running = active !== false && !suspended;
  const owned = !isManaged(instance);
  return [
    !running && (owned || suspended) && act('Start', 'start', 'Starting'),
    running && act('Restart', 'restart', 'Restarting', 'Its replicas are replaced one at a time, and their connections are dropped.'),
    running && owned && act('Stop', 'stop', 'Stopping', 'It stops serving until it is started again. Its data is kept.'),
    owned && h('a.button', { href: instanceLink(instance, 'edit') }, icon('edit'), 'Edit'),
    owned && button('Delete', 'remove', () => remove(instance, api), '.caution'),
  ];
}
