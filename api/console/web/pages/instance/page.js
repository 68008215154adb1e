// One instance: its live state and actions, above a tab of details.
import { get, instanceApi } from '../../lib/api.js';
import { h, put, region } from '../../lib/dom.js';
import { fullName, sentence } from '../../lib/format.js';
import { parseExact } from '../../lib/json.js';
import { instanceLink, link, refFrom, remember } from '../../lib/routes.js';
import { mayEdit } from '../../lib/session.js';
import { keyOf, watch } from '../../lib/watch.js';
import { notifyFailure } from '../../ui/notices.js';
import { badge, crumbs, mark, toneOf } from '../../ui/parts.js';
import { callout, empty, failure } from '../../ui/states.js';
import { actions, isManaged } from './actions.js';
import { eventsTab, historyTab } from './history.js';
import { logsTab } from './logs.js';
import { summaryTab } from './summary.js';
import { usageTab } from './usage.js';

// A tab gives its element, and may give an update for each new state of the instance.
const tabs = { summary: summaryTab, logs: logsTab, usage: usageTab, events: eventsTab, history: historyTab };

const pendingTitles = {
  rolling: 'A change is being made',
  manual: 'A change waits for a restart',
  reverted: 'The last change failed and was reverted',
  held: 'What runs is being held as it is',
  paused: 'The location is paused',
  invalid: 'The instance cannot be rendered',
};

function alerts(i) {
  const { state, reason, pending, pending_reason: why } = i.status;
  const tone = toneOf(state);
  return [
    reason && reason !== why && callout(['bad', 'warn'].includes(tone) ? tone : 'info', sentence(state), reason),
    why && callout(pending === 'rolling' ? 'info' : tone === 'bad' ? tone : 'warn', pendingTitles[pending], why),
    isManaged(i) && callout('info', 'A manifest owns this instance', `Change it in ${i.source}.`),
  ];
}

export async function instancePage({ parts }, signal) {
  const ref = refFrom(parts);
  const api = instanceApi(ref);
  let instance = await api.get('', { signal });
  const family = await get(`families/${encodeURIComponent(ref.family)}`, { signal }).catch(() => ({}));
  signal.throwIfAborted();
  document.title = `${instance.name} · Regent`;

  const [head, drawHead] = region('header.heading', (i) => [
    h('div.named.large', mark(i.family), h('div', h('div.named', h('h1', i.name), badge(i.status.state)), h('p', `${fullName(i)} · tenant ${i.tenant}`))),
    h('div.actions', mayEdit() && actions(i, api)),
  ]);
  const [notes, drawNotes] = region('div.stack', alerts);
  const panel = h('div');
  const names = Object.keys(tabs).filter((name) => name !== 'logs' || mayEdit());
  const links = names.map((name) => h('a', {
    href: instanceLink(instance, name),
    onclick(event) {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      remember(instanceLink(instance, name));
      open(name);
    },
  }, sentence(name)));
  const page = h('div.page',
    crumbs(['Instances', '#/instances'], [instance.family, link(['instances'], { family: instance.family })]),
    head, notes, h('nav.tabs', { 'aria-label': 'Details' }, links), panel);

  let tab;
  let leaveTab = new AbortController();
  function open(name) {
    leaveTab.abort();
    leaveTab = new AbortController();
    links.forEach((a, i) => { a.ariaCurrent = names[i] === name ? 'page' : null; });
    tab = tabs[name]({ api, family, instance, signal: AbortSignal.any([signal, leaveTab.signal]) });
    put(panel, tab.element);
    draw();
  }
  function draw() {
    drawHead(instance);
    drawNotes(instance);
    Promise.resolve(tab.update?.(instance)).catch(notifyFailure);
  }

  const key = keyOf(instance);
  const content = [...page.children];
  watch(ref, signal, (instances, synced) => {
    if (instances.has(key)) {
      instance = instances.get(key);
      // One that was deleted may be created again.
      if (!panel.parentNode) {
        put(page, content);
        open('summary');
      }
      draw();
    } else if (synced) {
      leaveTab.abort();
      put(page, empty('remove', `${instance.name} has been deleted`, 'Any volumes that it left are listed in the overview.',
        h('a.button', { href: '#/instances' }, 'Go to instances')));
    }
  }, parseExact).catch((error) => put(page, failure(error)));

  open(names.includes(parts[4]) ? parts[4] : 'summary');
  return page;
}
