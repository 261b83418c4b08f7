// Two treemaps of the modules, which zoom together.

import {button, byId, hideTip, showTip} from './elements.js';
import {bytesText, countText, flopsText, sumOf} from './numbers.js';
import {report} from './report.js';

const figures = {
  flops: {title: 'FLOPs', of: row => row.forward + row.backward, text: flopsText},
  saved: {title: 'Saved for backward', of: row => row.saved, text: bytesText},
  parameters: {title: 'Parameters', of: row => row.parameters, text: countText},
};
const labelHeight = 18;
const mostLevels = 3;
const root = report.modules[0];
let zoomed = root;

// Of the tiles in a strip of that length and area, the aspect ratio of the one that is least square.
function worstAspect(length, area, largest, smallest) {
  return Math.max((length * length * largest) / area ** 2, area ** 2 / (length * length * smallest));
}

// A strip takes tiles from `first` on for as long as that makes them squarer.
function nextStrip(areas, first, length) {
  let area = areas[first];
  let end = first + 1;
  while (end < areas.length) {
    const without = worstAspect(length, area, areas[first], areas[end - 1]);
    const isSquarer = worstAspect(length, area + areas[end], areas[first], areas[end]) <= without;
    if (!isSquarer) break;
    area += areas[end];
    end += 1;
  }
  return {end, thickness: area / length};
}

// Gives the parts, which are sorted from the largest, boxes in strips along the shorter side of what is left.
function squarify(parts, frame) {
  let {left, top, width, height} = frame;
  const scale = (width * height) / sumOf(parts, part => part.value);
  const areas = parts.map(part => part.value * scale);
  let first = 0;
  while (first < parts.length) {
    const isColumn = width >= height;
    const {end, thickness} = nextStrip(areas, first, Math.min(width, height));
    let offset = 0;
    for (let i = first; i < end; ++i) {
      const length = areas[i] / thickness;
      if (isColumn) parts[i].box = {left, top: top + offset, width: thickness, height: length};
      else parts[i].box = {left: left + offset, top, width: length, height: thickness};
      offset += length;
    }
    if (isColumn) {
      left += thickness;
      width -= thickness;
    } else {
      top += thickness;
      height -= thickness;
    }
    first = end;
  }
  return parts.filter(part => part.box.width >= 1 && part.box.height >= 1);
}

// A module that only wraps another shares its tile.
function partOf(row, figure) {
  const value = figure.of(row);
  const wrapped = row.children.find(child => figure.of(child) === value);
  if (!wrapped) return {row, label: row.label, value};
  const inner = partOf(wrapped, figure);
  return {...inner, label: `${row.label}.${inner.label}`};
}

function partsOf(parent, figure) {
  const parts = parent.children.filter(child => figure.of(child) > 0).map(child => partOf(child, figure));
  const own = figure.of(parent) - sumOf(parts, part => part.value);
  if (own > figure.of(parent) * 1e-9) parts.push({row: parent, label: '(its own)', value: own, isOwn: true});
  return parts.sort((a, b) => b.value - a.value);
}

// Modules of one type have one colour, in both maps. Steps of the golden angle keep the hues apart.
const types = [...new Set(report.modules.map(row => row.type))];
const hueOf = row => (210 + 137.5 * types.indexOf(row.type)) % 360;

function tileText({label, value, box}, figure) {
  if (box.width <= 22 || box.height <= 15) return '';
  const hasRoomForValue = box.width > 6 * label.length + 80;
  return hasRoomForValue ? `${label} \u00b7 ${figure.text(value)}` : label;
}

function tipText({row, label, value, isOwn}, figure) {
  const share = ((100 * value) / figure.of(root)).toFixed(1);
  return `${row.path || row.label} ${isOwn ? label : row.type}\n${figure.text(value)}, ${share}% of the model`;
}

function tileOf(part, figure, depth) {
  const {row, box} = part;
  const place = `left: ${box.left}px;top: ${box.top}px;width: ${box.width}px;height: ${box.height}px;`;
  const style = `${place} --hue: ${hueOf(row)}; --depth: ${Math.min(depth, 3)}`;
  const parent = row.trail.at(-2) ?? root;
  const target = row.children.length > 0 ? row : parent;
  const tile = button({class: 'tile', style}, () => zoom(target), tileText(part, figure));
  tile.onpointermove = event => showTip(event, tipText(part, figure));
  tile.onpointerleave = hideTip;
  return tile;
}

function drawTiles(map, parent, figure, frame, depth, levels) {
  for (const part of squarify(partsOf(parent, figure), frame)) {
    map.append(tileOf(part, figure, depth));
    const {left, top, width, height} = part.box;
    const inner = {left: left + 3, top: top + labelHeight, width: width - 6, height: height - labelHeight - 3};
    // A tile that has nearly all of its parent uses up none of the levels, as it tells little.
    const levelsLeft = part.value > 0.9 * figure.of(parent) ? levels : levels - 1;
    const hasRoom = levelsLeft > 0 && inner.width > 24 && inner.height > 16;
    const hasParts = !part.isOwn && part.row.children.some(child => figure.of(child) > 0);
    if (hasRoom && hasParts) drawTiles(map, part.row, figure, inner, depth + 1, levelsLeft);
  }
}

function drawMap(name, figure) {
  const map = byId(`${name}-map`);
  const atLeast = figure === figures.flops && zoomed.uncounted ? 'at least ' : '';
  byId(`${name}-title`).textContent = `${figure.title}: ${atLeast}${figure.text(figure.of(zoomed))}`;
  map.replaceChildren();
  drawTiles(map, zoomed, figure, {left: 0, top: 0, width: map.clientWidth, height: map.clientHeight}, 0, mostLevels);
}

function drawTrail() {
  const trail = byId('trail');
  trail.replaceChildren();
  for (const row of zoomed.trail) {
    if (row !== root) trail.append(' / ');
    trail.append(button({class: 'link'}, () => zoom(row), row.label));
  }
}

function draw() {
  hideTip();
  drawTrail();
  drawMap('flops', figures.flops);
  drawMap('memory', figures[byId('memory-figure').value]);
}

function zoom(row) {
  zoomed = row;
  draw();
}

if (!root.saved) byId('memory-figure').value = 'parameters';
byId('memory-figure').onchange = draw;
window.addEventListener('resize', draw);
draw();
