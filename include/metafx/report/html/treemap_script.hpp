#pragma once

#include <string_view>

namespace metafx::detail::html {

// Two treemaps of the modules, which zoom together.
inline constexpr std::string_view treemap_script = R"script(
{
  const figures = {
    flops: {title: 'FLOPs', of: row => row.forward + row.backward, text: flopsText},
    saved: {title: 'Saved for backward', of: row => row.saved, text: bytesText},
    parameters: {title: 'Parameters', of: row => row.parameters, text: countText},
  };
  const heading = 18;
  let focus = report.modules[0];

  // Fills the box in strips along its shorter side, each as long as that makes its tiles squarer.
  function squarify(parts, {left, top, width, height}) {
    const scale = (width * height) / sumOf(parts, part => part.value);
    for (let first = 0, end = 0; first < parts.length; first = end) {
      const isColumn = width >= height;
      const side = Math.min(width, height);
      const aspect = (area, last) =>
        Math.max((side * side * parts[first].value * scale) / area ** 2, area ** 2 / (side * side * parts[last].value * scale));
      let area = parts[end++].value * scale;
      while (end < parts.length && aspect(area + parts[end].value * scale, end) <= aspect(area, end - 1))
        area += parts[end++].value * scale;
      const thickness = area / side;
      let offset = 0;
      for (const part of parts.slice(first, end)) {
        const length = (part.value * scale) / thickness;
        part.box = isColumn ? {left, top: top + offset, width: thickness, height: length}
                            : {left: left + offset, top, width: length, height: thickness};
        offset += length;
      }
      if (isColumn) [left, width] = [left + thickness, width - thickness];
      else [top, height] = [top + thickness, height - thickness];
    }
    return parts.filter(part => part.box.width >= 1 && part.box.height >= 1);
  }

  // A module that only wraps another shares its tile.
  function partsOf(parent, figure) {
    const parts = parent.children.filter(child => figure.of(child) > 0).map(child => {
      const part = {row: child, label: child.label, value: figure.of(child)};
      for (let inner; (inner = part.row.children.find(next => figure.of(next) === part.value)); part.row = inner)
        part.label += `.${inner.label}`;
      return part;
    });
    const own = figure.of(parent) - sumOf(parts, part => part.value);
    if (own > figure.of(parent) * 1e-9) parts.push({row: parent, label: '(its own)', value: own, isOwn: true});
    return parts.sort((a, b) => b.value - a.value);
  }

  // Modules of one type have one colour, in both maps.
  const types = [...new Set(report.modules.map(row => row.type))];
  const hueOf = row => (210 + 137.5 * types.indexOf(row.type)) % 360;

  // A tile that has nearly all of its parent uses up none of the levels, as it tells little.
  function drawTiles(map, parent, figure, frame, depth, levels) {
    for (const {row, label, value, isOwn, box} of squarify(partsOf(parent, figure), frame)) {
      const style = Object.entries(box).map(([side, pixels]) => `${side}: ${pixels}px;`).join('');
      const share = ((100 * value) / figure.of(report.modules[0])).toFixed(1);
      const tile = button({class: 'tile', style: `${style} --hue: ${hueOf(row)}; --depth: ${Math.min(depth, 3)}`},
                          () => zoom(row.children.length ? row : row.trail.at(-2) ?? row),
                          box.width > 22 && box.height > 15 ? label + (box.width > 6 * label.length + 80 ? ` \u00b7 ${figure.text(value)}` : '') : '');
      tile.onpointermove = event =>
        showTip(event, `${row.path || row.label} ${isOwn ? label : row.type}\n${figure.text(value)}, ${share}% of the model`);
      tile.onpointerleave = hideTip;
      map.append(tile);
      const inner = {left: box.left + 3, top: box.top + heading, width: box.width - 6, height: box.height - heading - 3};
      const below = value > 0.9 * figure.of(parent) ? levels : levels - 1;
      if (!isOwn && below > 0 && inner.width > 24 && inner.height > 16 && row.children.some(figure.of))
        drawTiles(map, row, figure, inner, depth + 1, below);
    }
  }

  function drawMap(name, figure) {
    const map = byId(`${name}-map`);
    const atLeast = figure === figures.flops && focus.uncounted ? 'at least ' : '';
    byId(`${name}-title`).textContent = `${figure.title}: ${atLeast}${figure.text(figure.of(focus))}`;
    map.replaceChildren();
    drawTiles(map, focus, figure, {left: 0, top: 0, width: map.clientWidth, height: map.clientHeight}, 0, 3);
  }

  function zoom(row) {
    focus = row;
    hideTip();
    replaceAll(byId('trail'), row.trail.flatMap((step, i) => [i ? ' / ' : '', button({class: 'link'}, () => zoom(step), step.label)]));
    drawMap('flops', figures.flops);
    drawMap('memory', figures[byId('memory-figure').value]);
  }

  if (!focus.saved) byId('memory-figure').value = 'parameters';
  byId('memory-figure').onchange = () => zoom(focus);
  addEventListener('resize', () => zoom(focus));
  zoom(focus);
}
)script";

}  // namespace metafx::detail::html
