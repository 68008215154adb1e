// What an instance has used, and the size that would fit it.
import { poll } from '../../lib/api.js';
import { h, region } from '../../lib/dom.js';
import { cores, sentence, size } from '../../lib/format.js';
import { chart } from '../../ui/chart.js';
import { notifyFailure } from '../../ui/notices.js';
import { badge, card, facts, note } from '../../ui/parts.js';
import { empty } from '../../ui/states.js';

const refreshMs = 10000;

function resource(name, field, format, profile) {
  const spread = profile[field];
  const points = profile.series.map((point) => [Date.parse(point.time), Number(point[field])]);
  return card(name, spread && spread.verdict !== 'unknown' && badge(spread.verdict),
    points.length
      ? chart({ name, points, reserved: Number(profile.reserved[field]), format })
      : empty('chart', 'No samples yet', 'The chart starts once the instance has run for a few minutes.'),
    spread && h('dl.figures', [['Median', spread.median], ['95th percentile', spread.p95], ['Peak', spread.peak]]
      .map(([title, value]) => h('div', h('dt', title), h('dd', format(value))))));
}

const sized = (r) => `${cores(r.cpu)} and ${size(r.memory_mb)} for each replica`;

export function usageTab({ api, signal }) {
  const [element, draw] = region('div.stack', (profile) => [
    h('div.columns.even', resource('CPU', 'cpu', cores, profile), resource('Memory', 'memory_mb', size, profile)),
    card('Size', badge(profile.verdict),
      profile.reason && note(`${sentence(profile.reason)}.`),
      facts([['Reserved', profile.reserved.memory_mb ? sized(profile.reserved) : 'Nothing yet'], ['Recommended', profile.recommended ? sized(profile.recommended) : 'Not known yet']])),
  ]);
  const load = async () => draw(await api.get('/profile', { signal }));
  poll(refreshMs, signal, load, notifyFailure);
  return { element, update: load };
}
