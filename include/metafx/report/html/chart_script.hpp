#pragma once

#include <string_view>

namespace metafx::detail::html {

// Memory over the step as stacked areas, all on one scale.
inline constexpr std::string_view chart_script = R"script(
{
  const kinds = ['parameters', 'inputs and buffers', 'optimizer state', 'gradients', 'saved activations', 'temporaries'];
  const margin = {left: 60, right: 8, top: 20, bottom: 24};
  const height = 280;
  const points = report.curves.flatMap(curve => curve.points);
  for (const point of points) point.total = sumOf(point.bytes);
  const highest = Math.max(1, ...points.map(point => point.total));
  // A limit far above the peak would flatten the curve, so it is only named.
  const limitFits = report.limit !== null && report.limit <= 3 * highest;
  const top = Math.max(highest, limitFits ? report.limit : 0);
  const y = bytes => height - margin.bottom - (bytes / top) * (height - margin.top - margin.bottom);

  function drawAxis(chart, width) {
    const power = 10 ** Math.floor(Math.log10(top / 5));
    const step = Math.max(1, [1, 2, 5, 10].map(factor => factor * power).find(candidate => top / candidate <= 6));
    for (let bytes = 0; bytes <= top; bytes += step) {
      chart.append(svg('line', {class: 'grid', x1: margin.left, x2: width - margin.right, y1: y(bytes), y2: y(bytes)}),
                   svg('text', {x: margin.left - 6, y: y(bytes) + 4, 'text-anchor': 'end'}, bytesText(bytes)));
    }
  }

  // The highest area is drawn first, and each lower one over it.
  function drawAreas(chart, curve, x) {
    for (let kind = kinds.length - 1; kind >= 0; --kind) {
      const steps = curve.points.map((point, i) =>
        `V${y(sumOf(point.bytes.slice(0, kind + 1))).toFixed(1)}H${x(curve.points[i + 1]?.kernel ?? curve.kernels).toFixed(1)}`);
      chart.append(svg('path', {class: 'area', fill: `var(--kind${kind})`, d: `M${x(0)},${y(0)}${steps.join('')}V${y(0)}Z`}));
    }
  }

  function drawPhases(chart, curve, x) {
    const starts = new Map();
    for (const {phase, kernel} of curve.points) {
      const name = {loss: 'forward', recompute: 'backward'}[phase] ?? phase;
      if (!starts.has(name)) starts.set(name, starts.size ? kernel : 0);
    }
    [...starts].forEach(([name, first], i, all) => {
      const [left, right] = [x(first), x(all[i + 1]?.[1] ?? curve.kernels)];
      chart.append(svg('line', {class: 'grid', x1: left, x2: left, y1: y(0), y2: height}));
      if (right - left > 50) chart.append(svg('text', {x: (left + right) / 2, y: height - 6, 'text-anchor': 'middle'}, name));
    });
  }

  function drawMarks(chart, curve, x, width) {
    const peak = curve.points.reduce((best, point) => (point.total > best.total ? point : best));
    const at = x(peak.kernel + 0.5);
    const labelAt = Math.min(Math.max(at, margin.left + 45), width - 55);
    if (report.limit !== null) {
      const level = limitFits ? y(report.limit) : margin.top;
      if (limitFits) chart.append(svg('line', {class: 'limit', x1: margin.left, x2: width - margin.right, y1: level, y2: level}));
      const side = labelAt > width / 2 ? {x: margin.left + 4} : {x: width - margin.right, 'text-anchor': 'end'};
      chart.append(svg('text', {class: 'limit', y: level - 6, ...side},
                       `${report.limitName} ${bytesText(report.limit)}${limitFits ? '' : ', above the chart'}`));
    }
    // A plan's peak is just under its budget, whose line would cross the label.
    const isCrossed = limitFits && y(peak.total) - y(report.limit) < 22 && peak.total < report.limit;
    const labelLevel = y(isCrossed ? report.limit : peak.total) - 8;
    chart.append(svg('circle', {class: 'peak', cx: at, cy: y(peak.total), r: 3.5}),
                 svg('text', {class: 'peak', x: labelAt, y: labelLevel, 'text-anchor': 'middle'}, `peak ${bytesText(peak.total)}`));
  }

  function followPointer(chart, curve, x) {
    const cursor = chart.appendChild(svg('line', {class: 'cursor', y1: margin.top, y2: y(0), visibility: 'hidden'}));
    chart.onpointermove = event => {
      const at = event.clientX - chart.getBoundingClientRect().left;
      const point = curve.points.findLast(candidate => x(candidate.kernel) <= at) ?? curve.points[0];
      fill(cursor, {x1: x(point.kernel + 0.5), x2: x(point.kernel + 0.5), visibility: 'visible'}, []);
      const parts = kinds.flatMap((kind, i) => (point.bytes[i] ? [`${kind}: ${bytesText(point.bytes[i])}`] : [])).reverse();
      showTip(event, [`${bytesText(point.total)} in ${point.phase}, at ${point.place}`, ...parts].join('\n'));
    };
    chart.onpointerleave = () => { hideTip(); cursor.setAttribute('visibility', 'hidden'); };
  }

  function draw() {
    const frames = report.curves.map(curve => html('div', {}, curve.title && html('h3', {}, curve.title)));
    replaceAll(byId('charts'), frames);
    report.curves.forEach((curve, i) => {
      if (!curve.points.length) return frames[i].append('No kernel runs.');
      const width = frames[i].clientWidth;
      const x = kernel => margin.left + (kernel / curve.kernels) * (width - margin.left - margin.right);
      const chart = frames[i].appendChild(svg('svg', {width, height, role: 'img', 'aria-label': 'Memory at each kernel'}));
      drawAxis(chart, width);
      for (const part of [drawAreas, drawPhases, drawMarks, followPointer]) part(chart, curve, x, width);
    });
  }

  kinds.forEach((kind, i) => {
    if (points.some(point => point.bytes[i]))
      byId('legend').append(html('span', {}, html('i', {style: `background: var(--kind${i})`}), kind));
  });
  draw();
  addEventListener('resize', draw);
}
)script";

}  // namespace metafx::detail::html
