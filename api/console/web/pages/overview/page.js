// The whole installation at a glance.
import { get, list, poll } from '../../lib/api.js';
import { h, region } from '../../lib/dom.js';
import { number } from '../../lib/format.js';
import { link } from '../../lib/routes.js';
import { isAdmin } from '../../lib/session.js';
import { notifyFailure } from '../../ui/notices.js';
import { heading } from '../../ui/parts.js';
import { callout } from '../../ui/states.js';
import { controllers, locations, rollouts, sources } from './cluster.js';
import { orphans, releasedVolumes, usage } from './tenancy.js';

const statusMs = 3000;
const detailsMs = 15000;

function totals(byState) {
  const sum = (states) => states.reduce((n, state) => n + (byState[state] ?? 0), 0);
  const tile = (title, tone, states) => h(`a.card.total.${sum(states) ? tone : 'quiet'}`,
    { href: link(['instances'], { state: tone !== 'info' && (states.find((state) => byState[state]) ?? states[0]) }) },
    h('span', title), h('strong', number(sum(states))));
  return [
    tile('Instances', 'info', Object.keys(byState)),
    tile('Running', 'good', ['running']),
    tile('Need attention', 'bad', ['failed', 'degraded', 'unknown']),
    tile('Stopped', 'quiet', ['stopped', 'suspended']),
  ];
}

function problems(found, leaderless) {
  return [
    leaderless && callout('warn', 'No controller leads', 'Services keep running. Changes are carried out once one takes over.'),
    found.map((problem) => callout('warn', null, problem)),
  ];
}

export async function overviewPage(_, signal) {
  const [warnings, drawWarnings] = region('div.stack', problems);
  const [counts, drawCounts] = region('div.totals', totals);
  const [cluster, drawCluster] = region('div', controllers);
  const [changing, drawRollouts] = region('div', (all) => rollouts(all, loadStatus));
  const [folders, drawSources] = region('div', sources);
  const [places, drawLocations] = region('div', locations);
  const [used, drawUsage] = region('div', usage);
  const [released, drawVolumes] = region('div', (all) => releasedVolumes(all, loadDetails));
  const [strays, drawOrphans] = region('div', (all) => orphans(all, loadDetails));

  async function loadStatus() {
    const status = await get('status', { signal });
    drawWarnings(status.problems ?? [], !status.leader && status.controllers.length > 0);
    drawCounts(status.instances);
    drawCluster(status.controllers, status.leader_since, status.store);
    drawRollouts(status.rollouts);
    drawSources(status.sources);
  }
  function loadDetails() {
    return Promise.all([
      list('locations', { signal }).then(drawLocations),
      list('volumes', { signal }).then((all) => drawVolumes(all.filter((volume) => volume.state !== 'in_use'))),
      isAdmin() && list('orphans', { signal }).then(drawOrphans),
      Promise.all([list('tenants', { signal }), list('usage', { query: { group_by: 'tenant' }, signal })]).then((both) => drawUsage(...both)),
    ]).catch(notifyFailure);
  }

  // The status answers while the store is away, so the page does not wait for the rest.
  loadDetails().then(() => poll(detailsMs, signal, loadDetails, notifyFailure));
  await loadStatus();
  poll(statusMs, signal, loadStatus, notifyFailure);
  return h('div.page',
    heading('Overview', 'Controllers, capacity and what needs attention.'),
    warnings, counts,
    h('div.columns', h('div.stack', places, used, folders), h('div.stack', cluster, changing, released, strays)));
}
