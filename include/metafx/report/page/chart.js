// Memory over the step as stacked areas, all on one scale.

import {showAlive} from './alive.js';
import {byId, hideTip, html, replaceChildren, setAttributes, showTip, svg} from './elements.js';
import {bytesText, sumOf} from './numbers.js';
import {report} from './report.js';

const kinds = ['parameters', 'inputs and buffers', 'optimizer state', 'gradients', report.keptName, 'temporaries'];
const margin = {left: 60, right: 8, top: 20, bottom: 24};
const height = 280;

const points = report.curves.flatMap(curve => curve.points);
for (const point of points) point.total = sumOf(point.bytes);
const highest = Math.max(1, ...points.map(point => point.total));
// A limit far above the peak would flatten the curve, so it is only named.
const limitFits = report.limit !== null && report.limit <= 3 * highest;
const topBytes = limitFits ? Math.max(highest, report.limit) : highest;
const y = bytes => height - margin.bottom - (bytes / topBytes) * (height - margin.top - margin.bottom);

const peakOf = curve => curve.points.reduce((best, point) => (point.total > best.total ? point : best));

function lineAcross(className, level, width) {
  return svg('line', {class: className, x1: margin.left, x2: width - margin.right, y1: level, y2: level});
}

function drawAxis({chart, width}) {
  const power = 10 ** Math.floor(Math.log10(topBytes / 5));
  const roundSteps = [power, 2 * power, 5 * power, 10 * power];
  const roundStep = roundSteps.find(candidate => topBytes / candidate <= 6);
  const step = Math.max(1, roundStep);
  for (let bytes = 0; bytes <= topBytes; bytes += step) {
    chart.append(lineAcross('grid', y(bytes), width));
    chart.append(svg('text', {x: margin.left - 6, y: y(bytes) + 4, 'text-anchor': 'end'}, bytesText(bytes)));
  }
}

// The highest area is drawn first, and each lower one over it.
function drawAreas({chart, curve, x}) {
  for (let kind = kinds.length - 1; kind >= 0; --kind) {
    const steps = curve.points.map((point, i) => {
      const stacked = sumOf(point.bytes.slice(0, kind + 1));
      const nextKernel = curve.points[i + 1]?.kernel ?? curve.kernels;
      return `V${y(stacked).toFixed(1)}H${x(nextKernel).toFixed(1)}`;
    });
    const outline = `M${x(0)},${y(0)}${steps.join('')}V${y(0)}Z`;
    chart.append(svg('path', {class: 'area', fill: `var(--kind${kind})`, d: outline}));
  }
}

// The phases that the axis names, each with its first kernel.
function phasesOf(curve) {
  const shownAs = {loss: 'forward', recompute: 'backward'};
  const phases = [];
  for (const point of curve.points) {
    const name = shownAs[point.phase] ?? point.phase;
    if (!phases.some(phase => phase.name === name)) phases.push({name, first: point.kernel});
  }
  phases[0].first = 0;
  return phases;
}

function drawPhases({chart, curve, x}) {
  const phases = phasesOf(curve);
  for (const [i, {name, first}] of phases.entries()) {
    const left = x(first);
    const right = x(phases[i + 1]?.first ?? curve.kernels);
    chart.append(svg('line', {class: 'grid', x1: left, x2: left, y1: y(0), y2: height}));
    if (right - left > 50) {
      chart.append(svg('text', {x: (left + right) / 2, y: height - 6, 'text-anchor': 'middle'}, name));
    }
  }
}

// Its label goes to the side that the peak's leaves free.
function drawLimit({chart, width}, peakLabelX) {
  const side = peakLabelX > width / 2 ? {x: margin.left + 4} : {x: width - margin.right, 'text-anchor': 'end'};
  const label = `${report.limitName} ${bytesText(report.limit)}`;
  if (limitFits) {
    chart.append(lineAcross('limit', y(report.limit), width));
    chart.append(svg('text', {class: 'limit', y: y(report.limit) - 6, ...side}, label));
  } else {
    chart.append(svg('text', {class: 'limit', y: margin.top - 6, ...side}, `${label}, above the chart`));
  }
}

function drawPeakAndLimit(plot) {
  const {chart, curve, x, width} = plot;
  const peak = peakOf(curve);
  const peakX = x(peak.kernel + 0.5);
  const labelX = Math.min(Math.max(peakX, margin.left + 45), width - 55);
  if (report.limit !== null) drawLimit(plot, labelX);
  // A plan's peak is just under its budget, whose line would cross the label.
  const isCrossed = limitFits && y(peak.total) - y(report.limit) < 22 && peak.total < report.limit;
  const labelY = y(isCrossed ? report.limit : peak.total) - 8;
  const label = `peak ${bytesText(peak.total)}`;
  chart.append(svg('circle', {class: 'peak', cx: peakX, cy: y(peak.total), r: 3.5}));
  chart.append(svg('text', {class: 'peak', x: labelX, y: labelY, 'text-anchor': 'middle'}, label));
}

// The parts are listed as they are stacked, from the top.
function tipText(point) {
  const lines = [`${bytesText(point.total)} in ${point.phase}, at ${point.place}`];
  for (let kind = kinds.length - 1; kind >= 0; --kind) {
    if (point.bytes[kind]) lines.push(`${kinds[kind]}: ${bytesText(point.bytes[kind])}`);
  }
  return lines.join('\n');
}

function followPointer({chart, curve, x}) {
  const cursor = svg('line', {class: 'cursor', y1: margin.top, y2: y(0), visibility: 'hidden'});
  chart.append(cursor);
  const pointUnder = event => {
    const pointerX = event.clientX - chart.getBoundingClientRect().left;
    return curve.points.findLast(candidate => x(candidate.kernel) <= pointerX) ?? curve.points[0];
  };
  chart.onclick = event => showAlive(curve, pointUnder(event));
  chart.onpointermove = event => {
    const point = pointUnder(event);
    const middle = x(point.kernel + 0.5);
    setAttributes(cursor, {x1: middle, x2: middle, visibility: 'visible'});
    showTip(event, tipText(point));
  };
  chart.onpointerleave = () => {
    hideTip();
    cursor.setAttribute('visibility', 'hidden');
  };
}

function drawCurve(frame, curve) {
  if (curve.points.length === 0) {
    frame.append('No kernel runs.');
    return;
  }
  const width = frame.clientWidth;
  const x = kernel => margin.left + (kernel / curve.kernels) * (width - margin.left - margin.right);
  const chart = svg('svg', {width, height, role: 'img', 'aria-label': 'Memory at each kernel'});
  frame.append(chart);
  const plot = {chart, curve, x, width};
  drawAxis(plot);
  drawAreas(plot);
  drawPhases(plot);
  drawPeakAndLimit(plot);
  followPointer(plot);
}

function frameOf(curve) {
  const frame = html('div', {});
  if (curve.title) frame.append(html('h3', {}, curve.title));
  return frame;
}

// A frame has its width only once all of them are in the page.
function draw() {
  const frames = report.curves.map(frameOf);
  replaceChildren(byId('charts'), frames);
  for (const [i, curve] of report.curves.entries()) drawCurve(frames[i], curve);
}

for (const [kind, name] of kinds.entries()) {
  if (points.some(point => point.bytes[kind])) {
    byId('legend').append(html('span', {}, html('i', {style: `background: var(--kind${kind})`}), name));
  }
}
draw();
if (points.length > 0) showAlive(report.curves.at(-1), peakOf(report.curves.at(-1)));
window.addEventListener('resize', draw);
