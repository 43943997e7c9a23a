const WIDTH = 500, HEIGHT = 130, LEFT = 46, TOP = 8, BOTTOM = 20;

export const number = new Intl.NumberFormat('en', { maximumFractionDigits: 1 }).format;
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 }).format;

export function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${number(seconds / 3600)} h`;
  return `${number(seconds / 86400)} days`;
}

function shape(name, attributes, text = '') {
  const node = document.createElementNS('http://www.w3.org/2000/svg', name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

// draw plots each series, which is a class name and a list of [time, value].
export function draw(svg, series) {
  const all = series.flatMap(([, points]) => points);
  const end = Math.max(0, ...all.map(([at]) => at));
  const span = Math.max(10000, end - Math.min(end, ...all.map(([at]) => at)));
  const most = Math.max(1, ...all.map(([, value]) => value)) * 1.1;
  const step = 10 ** Math.floor(Math.log10(most)) / 2;
  const top = Math.ceil(most / step) * step;
  const x = at => (WIDTH - (end - at) / span * (WIDTH - LEFT)).toFixed(1);
  const y = value => (HEIGHT - BOTTOM - value / top * (HEIGHT - BOTTOM - TOP)).toFixed(1);

  svg.setAttribute('viewBox', `0 0 ${WIDTH} ${HEIGHT}`);
  svg.replaceChildren(
    ...[0, top / 2, top].flatMap(value => [
      shape('path', { class: 'grid', d: `M${LEFT},${y(value)}H${WIDTH}` }),
      shape('text', { x: LEFT - 6, y: y(value), dy: 4, 'text-anchor': 'end' }, short(value)),
    ]),
    shape('text', { x: LEFT, y: HEIGHT - 3 }, `${duration(span / 1000)} ago`),
    shape('text', { x: WIDTH, y: HEIGHT - 3, 'text-anchor': 'end' }, 'now'),
    ...series.filter(([, points]) => points.length > 0).map(([name, points]) =>
      shape('path', { class: name, d: `M${points.map(([at, value]) => `${x(at)},${y(value)}`).join('L')}` })),
  );
}
