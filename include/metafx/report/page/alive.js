// The tensors that are alive at one point of a curve, with those of equal layers in one row.

import {byId, html, replaceChildren} from './elements.js';
import {bytesText, sumOf} from './numbers.js';

const mostAliveRows = 12;

function groupsAt(curve, kernel) {
  const rows = new Map();
  for (let at = 0; at < curve.lives.length; at += 4) {
    const [group, bytes, first, last] = curve.lives.slice(at, at + 4);
    if (kernel < first || kernel > last) continue;
    const row = rows.get(group) ?? {labels: curve.groups[group], count: 0, bytes: 0};
    rows.set(group, {...row, count: row.count + 1, bytes: row.bytes + bytes});
  }
  return [...rows.values()].sort((a, b) => b.bytes - a.bytes);
}

function aliveRow(tag, figures, labels, attributes = {}) {
  const cells = [
    ...figures.map(text => html(tag, {class: 'number'}, text)),
    ...labels.map(text => html(tag, {}, text)),
  ];
  return html('tr', attributes, ...cells);
}

export function showAlive(curve, point, mostRows = mostAliveRows) {
  const groups = groupsAt(curve, point.kernel);
  const rowOf = ({bytes, count, labels}) => aliveRow('td', [bytesText(bytes), count], labels, {'data-bytes': bytes});
  const hasLines = curve.groups.some(labels => labels[3]);
  const rows = [
    aliveRow('th', ['bytes', 'count'], ['tensor', 'made by', 'held as', hasLines ? 'line' : '']),
    ...groups.slice(0, mostRows).map(rowOf),
  ];
  const rest = groups.slice(mostRows);
  if (rest.length > 0) {
    const more = html('button', {type: 'button', class: 'link'}, 'others');
    more.onclick = () => showAlive(curve, point, groups.length);
    rows.push(rowOf({bytes: sumOf(rest, row => row.bytes), count: sumOf(rest, row => row.count), labels: [more]}));
  }
  byId('moment').textContent = `${bytesText(point.total)} alive in ${point.phase}, at ${point.place}`;
  replaceChildren(byId('alive'), rows);
}
