// The charts of a search or a sweep: one figure against another.

import {byId, hideTip, html, showTip, svg} from './elements.js';
import {bytesText, countText, secondsText} from './numbers.js';
import {report} from './report.js';

const unitTexts = [countText, bytesText, secondsText];
const plotMargin = {left: 70, right: 24, top: 22, bottom: 40};
const plotHeight = 300;
const seriesColour = number => `var(--kind${[0, 5, 3, 4, 2, 1][number % 6]})`;

// From zero, in steps of 1, 2 or 5 times a power of ten.
function plotTicks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * [1, 2, 5, 10].find(factor => most / (power * factor) <= 5);
  return Array.from({length: Math.ceil(most / step) + 1}, (_, tick) => tick * step);
}

function plotAxis(axis, values, from, to) {
  const most = values.reduce((largest, value) => Math.max(largest, value), 0);
  const ticks = plotTicks(axis.unit === 0 ? Math.max(most, 5) : most || 1);
  return {
    ...axis,
    ticks,
    text: value => (value ? unitTexts[axis.unit](value) : '0'),
    at: value => from + ((to - from) * value) / ticks.at(-1),
  };
}

function drawPlotFrame(chart, x, y) {
  const bottom = y.at(0);
  for (const tick of y.ticks) {
    chart.append(
      svg('line', {x1: x.at(0), x2: x.at(x.ticks.at(-1)), y1: y.at(tick), y2: y.at(tick), stroke: 'var(--rule)'}),
      svg('text', {x: x.at(0) - 8, y: y.at(tick) + 4, 'text-anchor': 'end'}, y.text(tick)),
    );
  }
  for (const tick of x.ticks)
    chart.append(svg('text', {x: x.at(tick), y: bottom + 16, 'text-anchor': 'middle'}, x.text(tick)));
  chart.append(
    svg('text', {x: x.at(x.ticks.at(-1)), y: bottom + 34, 'text-anchor': 'end'}, x.name),
    svg('text', {x: 0, y: 10}, y.name),
  );
}

function drawSeries(chart, series, colour, x, y) {
  if (series.isLine) {
    const points = series.points.map(point => `${x.at(point.x)},${y.at(point.y)}`).join(' ');
    chart.append(svg('polyline', {points, fill: 'none', stroke: colour}));
  }
  for (const point of series.points) {
    const fill = point.fits ? colour : 'var(--card)';
    const dot = svg('circle', {cx: x.at(point.x), cy: y.at(point.y), r: series.isLine ? 3 : 5, fill, stroke: colour});
    const figures = `${x.name}: ${x.text(point.x)}\n${y.name}: ${y.text(point.y)}`;
    dot.onpointermove = event =>
      showTip(event, `${point.label.trim()}\n${figures}${point.fits ? '' : '\ndoes not fit'}`);
    dot.onpointerleave = hideTip;
    chart.append(dot);
  }
}

function drawPlot(plot, holder) {
  const width = holder.clientWidth;
  const points = plot.series.flatMap(series => series.points);
  const x = plotAxis(
    plot.x,
    [plot.limit ?? 0, ...points.map(point => point.x)],
    plotMargin.left,
    width - plotMargin.right,
  );
  const y = plotAxis(
    plot.y,
    points.map(point => point.y),
    plotHeight - plotMargin.bottom,
    plotMargin.top,
  );
  const chart = svg('svg', {width, height: plotHeight, role: 'img', 'aria-label': plot.title});
  drawPlotFrame(chart, x, y);
  if (plot.limit) {
    const at = x.at(plot.limit);
    chart.append(
      svg('line', {x1: at, x2: at, y1: plotMargin.top, y2: y.at(0), stroke: 'var(--limit)', 'stroke-dasharray': 4}),
      svg('text', {x: at, y: plotMargin.top - 6, 'text-anchor': 'middle'}, 'budget'),
    );
  }
  for (const [number, series] of plot.series.entries()) drawSeries(chart, series, seriesColour(number), x, y);
  holder.replaceChildren(chart);
}

for (const plot of report.plots) {
  const keys = plot.series.map((series, number) =>
    html('span', {}, html('i', {style: `background: ${seriesColour(number)}`}), series.name),
  );
  plot.holder = html('div', {});
  const head = html('header', {}, html('h2', {}, plot.title), html('div', {class: 'legend'}, ...keys));
  byId('plots').append(html('div', {}, head, plot.holder));
  byId('plots').hidden = false;
}

function drawPlots() {
  for (const plot of report.plots) drawPlot(plot, plot.holder);
}

drawPlots();
window.addEventListener('resize', drawPlots);
