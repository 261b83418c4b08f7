// The table. It sorts and filters all rows, and draws a page of them at a time.

import {button, byId, html} from './elements.js';
import {amountText, bytesText, costText, countText, flopsText, secondsText} from './numbers.js';
import {report} from './report.js';

// A column sorts by `of(row)` and shows `text(row)`.
function labelColumn(title, of) {
  return {title, isNumber: false, of, text: of};
}

function amountColumn(title, key, format) {
  return {title, isNumber: true, of: row => row[key], text: row => amountText(row[key], format)};
}

function costColumn(title, key, format) {
  return {title, isNumber: true, of: row => row[key], text: row => costText(row[key], format, row.uncounted > 0)};
}

const figures = [
  amountColumn('parameters', 'parameters', countText),
  costColumn('forward', 'forward', flopsText),
  costColumn('backward', 'backward', flopsText),
];
if (report.modules[0].recomputed) figures.push(amountColumn('recomputed', 'recomputed', flopsText));
figures.push(amountColumn('saved', 'saved', bytesText));
if (report.showsTime) figures.push(costColumn('time', 'seconds', secondsText));

const views = {
  module: {
    rows: report.modules,
    labels: [labelColumn('module', row => row.path || '(all)'), labelColumn('type', row => row.type)],
  },
  op: {
    rows: report.ops,
    labels: [labelColumn('op', row => row.op), amountColumn('calls', 'calls', String)],
  },
  node: {
    rows: report.nodes.filter(node => node.isCall),
    labels: [
      labelColumn('node', row => row.name),
      labelColumn('op', row => row.op),
      labelColumn('module', row => report.modules[row.module].path),
      labelColumn('results', row => row.results),
    ],
  },
};
const pageSize = 200;
const collator = new Intl.Collator('en', {numeric: true});
const head = byId('table').tHead;
const body = byId('table').tBodies[0];
let sortColumn = null;
let isDescending = false;
let undrawnRows = [];

const view = () => views[byId('by').value];
const columns = () => [...view().labels, ...figures];
const cell = (tag, column, content) => html(tag, column.isNumber ? {class: 'number'} : {}, content);

function showMore() {
  for (const row of undrawnRows.splice(0, pageSize)) {
    const cells = columns().map(column => cell('td', column, column.text(row)));
    body.append(html('tr', {}, ...cells));
  }
  byId('more').hidden = undrawnRows.length === 0;
}

// Numbers start from the largest and names from A. A second click turns the order around.
function sortBy(column) {
  isDescending = column === sortColumn ? !isDescending : column.isNumber;
  sortColumn = column;
  draw();
  head.querySelector('[aria-sort] button').focus();
}

function compareRows(a, b) {
  const {of, isNumber} = sortColumn;
  const ascending = isNumber ? of(a) - of(b) : collator.compare(of(a), of(b));
  return isDescending ? -ascending : ascending;
}

function filteredRows() {
  const {rows, labels} = view();
  const words = byId('filter').value.toLowerCase().split(' ');
  return rows.filter(row => {
    const text = labels.map(column => column.text(row).toLowerCase()).join(' ');
    return words.every(word => text.includes(word));
  });
}

function headingOf(column) {
  const sorter = button({}, () => sortBy(column), column.title);
  const heading = cell('th', column, sorter);
  if (column === sortColumn) heading.setAttribute('aria-sort', isDescending ? 'descending' : 'ascending');
  return heading;
}

function draw() {
  undrawnRows = filteredRows();
  if (columns().includes(sortColumn)) undrawnRows.sort(compareRows);
  byId('count').textContent = `${undrawnRows.length} of ${view().rows.length} rows`;
  head.replaceChildren(html('tr', {}, ...columns().map(headingOf)));
  body.replaceChildren();
  showMore();
}

byId('filter').oninput = draw;
byId('by').onchange = draw;
byId('more').onclick = showMore;
draw();
