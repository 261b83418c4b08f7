// The forward graph as rows that fold, with its edges in lanes beside them.

import {button, byId, html, replaceChildren, setAttributes, svg} from './elements.js';
import {amountText, bytesText, costText, flopsText, sumOf} from './numbers.js';
import {report} from './report.js';

const {nodes} = report;
const rowHeight = 26;
const laneWidth = 12;
const mostLanes = 20;
const mostChildren = 200;
const mostLooseCalls = 8;
const fewestRows = 12;
// The chart's colours, in an order in which neighbours differ most.
const laneColours = [0, 4, 3, 2, 5, 1].map(kind => `var(--kind${kind})`);

function group(children) {
  const head = children[0];
  const tail = children.at(-1);
  return {first: head.first, last: tail.last, label: `${head.label} to ${tail.label}`, type: '', children};
}

// A long run of calls between modules becomes one item, so that the modules stay in sight.
function groupLooseCalls(items) {
  const isLoose = item => !item.isModule && nodes[item.first].isCall;
  const runs = [];
  for (const item of items) {
    const run = runs.at(-1);
    if (run && isLoose(run[0]) && isLoose(item) && run.length < mostChildren) run.push(item);
    else runs.push([item]);
  }
  return runs.flatMap(run => (run.length > mostLooseCalls ? [{...group(run), type: `${run.length} calls`}] : run));
}

function groupUntilFew(items) {
  if (items.length <= mostChildren) return items;
  const groups = [];
  for (let i = 0; i < items.length; i += mostChildren) groups.push(group(items.slice(i, i + mostChildren)));
  return groupUntilFew(groups);
}

// An item is the nodes from `first` to `last`. A module that runs twice is two items, so no fold makes a cycle.
function fold(first, last, depth) {
  const moduleAt = position => report.modules[nodes[position].module].trail[depth];
  const items = [];
  let start = first;
  while (start <= last) {
    const row = moduleAt(start);
    let end = start;
    if (row) {
      while (end < last && moduleAt(end + 1) === row) end += 1;
      items.push(moduleItem(row, start, end, depth));
    } else {
      items.push({first: start, last: end, label: nodes[start].name, type: nodes[start].op});
    }
    start = end + 1;
  }
  const hasModules = items.some(item => item.isModule);
  return groupUntilFew(hasModules ? groupLooseCalls(items) : items);
}

// A module with one child shares its row.
function moduleItem(row, first, last, depth) {
  const children = fold(first, last, depth + 1);
  if (children.length > 1) return {first, last, label: row.label, type: row.type, children, isModule: true};
  const [only] = children;
  if (only.isModule) return {...only, label: `${row.label}.${only.label}`};
  return {first, last, label: row.label, type: row.type || only.type, isModule: true};
}

const roots = fold(0, nodes.length - 1, 1);

function visibleRows(items = roots, depth = 0) {
  return items.flatMap(item => {
    const below = item.isOpen ? visibleRows(item.children, depth + 1) : [];
    return [{item, depth}, ...below];
  });
}

function rowElement({item, depth}, position) {
  const own = nodes.slice(item.first, item.last + 1);
  const flops = sumOf(own, node => node.forward + node.backward);
  const saved = sumOf(own, node => node.saved);
  const isIncomplete = own.some(node => node.uncounted > 0);
  const indent = 16 * depth + (item.children ? 0 : 14);
  const cells = [
    html('span', {style: `padding-left: ${indent}px`}, item.label),
    html('span', {class: 'soft'}, item.type),
    html('span', {class: 'soft'}, item.isOpen ? '' : own.at(-1).results),
    html('span', {class: 'number'}, costText(flops, flopsText, isIncomplete)),
    html('span', {class: 'number'}, amountText(saved, bytesText)),
  ];
  if (!item.children) return html('div', {class: 'row'}, ...cells);
  const toggle = () => {
    item.isOpen = !item.isOpen;
    draw();
    byId('rows').children[position].focus();
  };
  return button({class: 'row', 'aria-expanded': Boolean(item.isOpen)}, toggle, ...cells);
}

// For each row, the positions of the other rows that read its results, from the top.
function readersOf(rows) {
  const rowOf = new Int32Array(nodes.length);
  for (const [position, {item}] of rows.entries()) rowOf.fill(position, item.first, item.last + 1);
  const readers = rows.map(() => new Set());
  for (const [reader, node] of nodes.entries()) {
    for (const source of node.sources) {
      if (rowOf[source] !== rowOf[reader]) readers[rowOf[source]].add(rowOf[reader]);
    }
  }
  return readers.map(positions => [...positions]);
}

// Each row's results hold the first free lane down to their last reader.
function assignLanes(rows, readers) {
  const busyUntil = [];
  const lanes = rows.map(({item}, position) => {
    if (item.isOpen) return 0;
    let lane = busyUntil.findIndex(until => until <= position);
    if (lane < 0) lane = busyUntil.length;
    busyUntil[lane] = readers[position].at(-1) ?? position;
    return lane;
  });
  return {lanes, laneCount: busyUntil.length};
}

function drawEdges(rows) {
  const readers = readersOf(rows);
  const {lanes, laneCount} = assignLanes(rows, readers);
  const spacing = laneWidth * Math.min(1, mostLanes / laneCount);
  const x = position => 8 + spacing * lanes[position];
  const y = position => rowHeight * (position + 0.5);
  const bend = rowHeight / 2;
  const edge = (from, to) => `M${x(from)},${y(from)}V${y(to) - bend}Q${x(from)},${y(to)} ${x(to)},${y(to)}`;
  const edges = [];
  const dots = [];
  for (const [position, {item}] of rows.entries()) {
    if (item.isOpen) continue;
    const colour = laneColours[lanes[position] % laneColours.length];
    const path = readers[position].map(reader => edge(position, reader)).join('');
    if (path) edges.push(svg('path', {stroke: colour, d: path}));
    dots.push(svg('circle', {cx: x(position), cy: y(position), r: item.children ? 5 : 3.5, fill: colour}));
  }
  setAttributes(byId('edges'), {width: 16 + spacing * laneCount, height: rowHeight * rows.length});
  replaceChildren(byId('edges'), [...edges, ...dots]);
}

function draw() {
  const rows = visibleRows();
  replaceChildren(byId('rows'), rows.map(rowElement));
  drawEdges(rows);
}

// The largest module is opened for as long as there is little to see.
function openLargest() {
  const items = visibleRows().map(row => row.item);
  const closed = items.filter(item => item.children && !item.isOpen);
  if (items.length >= fewestRows || closed.length === 0) return;
  const size = item => item.last - item.first;
  const largest = closed.reduce((best, item) => (size(item) > size(best) ? item : best));
  largest.isOpen = true;
  openLargest();
}

openLargest();
draw();
