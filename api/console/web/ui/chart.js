// A line of use over time, under the line of what is reserved.
import { h, svg } from '../lib/dom.js';

const width = 600;
const height = 160;
const when = (ms) => new Date(ms).toLocaleString([], { month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit' });

// runsOf splits points where samples are missing, so that no line crosses a time when nothing ran.
function runsOf(points) {
  const gaps = points.map(([time], i) => (i ? time - points[i - 1][0] : Infinity));
  const step = Math.min(...gaps);
  const runs = [];
  points.forEach((point, i) => (i && gaps[i] <= 2 * step ? runs.at(-1).push(point) : runs.push([point])));
  return runs;
}

// points is a list of [milliseconds, value], and format turns a value into text.
export function chart({ name, points, reserved, format }) {
  const [start, end] = [points[0][0], points.at(-1)[0]];
  const top = 1.15 * Math.max(reserved, ...points.map(([, value]) => value)) || 1;
  const x = (time) => (end > start ? (width * (time - start)) / (end - start) : width / 2);
  const y = (value) => height * (1 - value / top);
  // With a round cap, the last segment of no length shows a lone point as a dot.
  const line = (run) => `M${run.map(([time, value]) => `${x(time)} ${y(value)}`).join('L')}h0`;
  const runs = runsOf(points);

  const limit = h('span.limit', `reserved ${format(reserved)}`);
  limit.style.bottom = `${(100 * reserved) / top}%`;
  const [reading, cursor] = [h('span.reading'), h('span.cursor')];
  function read([time, value]) {
    reading.textContent = `${format(value)} at ${when(time)}`;
    Object.assign(cursor.style, { left: `${(100 * x(time)) / width}%`, bottom: `${(100 * value) / top}%` });
  }
  function onpointermove(event) {
    const box = plot.getBoundingClientRect();
    const time = start + ((end - start) * (event.clientX - box.left)) / box.width;
    read(points.reduce((a, b) => (Math.abs(b[0] - time) < Math.abs(a[0] - time) ? b : a)));
  }
  const plot = h('div.plot', { onpointermove, onpointerleave: () => read(points.at(-1)) },
    svg('svg', { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': `${name} over time` },
      [0.25, 0.5, 0.75].map((share) => svg('path.rule', { d: `M0 ${height * share}H${width}` })),
      runs.map((run) => [svg('path.area', { d: `${line(run)}V${height}H${x(run[0][0])}z` }), svg('path.line', { d: line(run) })]),
      reserved > 0 && svg('path.reserved', { d: `M0 ${y(reserved)}H${width}` })),
    reserved > 0 && limit, cursor);
  read(points.at(-1));
  return h('figure.chart', plot, h('figcaption', h('span', when(start)), reading));
}
