#pragma once

#include <string_view>

namespace metafx::detail::html {

// The forward graph as rows that fold, with its edges in lanes beside them.
inline constexpr std::string_view graph_script = R"script(
{
  const {nodes} = report;
  const rowHeight = 26;
  const laneWidth = 12;
  const mostLanes = 20;
  const mostChildren = 200;
  const mostLooseCalls = 8;

  function group(children) {
    const [head, tail] = [children[0], children.at(-1)];
    return {first: head.first, last: tail.last, label: `${head.label} to ${tail.label}`, type: '', children};
  }

  // A long run of calls between modules becomes one item, so that the modules stay in sight.
  function groupLooseCalls(items) {
    const isLoose = item => !item.isModule && nodes[item.first].isCall;
    const runs = [];
    for (const item of items) {
      if (isLoose(item) && runs.length && isLoose(runs.at(-1)[0]) && runs.at(-1).length < mostChildren) runs.at(-1).push(item);
      else runs.push([item]);
    }
    return runs.flatMap(run => (run.length > mostLooseCalls ? [{...group(run), type: `${run.length} calls`}] : run));
  }

  // An item is the nodes from `first` to `last`. A module that runs twice is two items, so no fold makes a cycle.
  function fold(first, last, depth) {
    const moduleAt = position => report.modules[nodes[position].module].trail[depth];
    let items = [];
    for (let start = first, end; start <= last; start = end + 1) {
      const row = moduleAt(start);
      for (end = start; row && end < last && moduleAt(end + 1) === row;) ++end;
      items.push(row ? moduleItem(row, start, end, depth) : {first: start, last: end, label: nodes[start].name, type: nodes[start].op});
    }
    if (items.some(item => item.isModule)) items = groupLooseCalls(items);
    while (items.length > mostChildren) {
      const all = items;
      items = Array.from({length: Math.ceil(all.length / mostChildren)},
                         (_, i) => group(all.slice(i * mostChildren, (i + 1) * mostChildren)));
    }
    return items;
  }

  function moduleItem(row, first, last, depth) {
    const children = fold(first, last, depth + 1);
    if (children.length > 1) return {first, last, label: row.label, type: row.type, children, isModule: true};
    const [only] = children;
    return only.isModule ? {...only, label: `${row.label}.${only.label}`}
                         : {first, last, label: row.label, type: row.type || only.type, isModule: true};
  }

  const roots = fold(0, nodes.length - 1, 1);
  const visible = (items, depth) =>
    items.flatMap(item => [{item, depth}, ...(item.isOpen ? visible(item.children, depth + 1) : [])]);

  function rowElement({item, depth}, position) {
    const own = nodes.slice(item.first, item.last + 1);
    const cells = [
      html('span', {style: `padding-left: ${16 * depth + (item.children ? 0 : 14)}px`}, item.label),
      html('span', {class: 'soft'}, item.type),
      html('span', {class: 'soft'}, item.isOpen ? '' : own.at(-1).results),
      html('span', {class: 'number'}, costText(sumOf(own, node => node.forward + node.backward), flopsText,
                                               {uncounted: own.some(node => node.uncounted)})),
      html('span', {class: 'number'}, costText(sumOf(own, node => node.saved), bytesText, {})),
    ];
    if (!item.children) return html('div', {class: 'row'}, ...cells);
    const toggle = () => {
      item.isOpen = !item.isOpen;
      draw();
      byId('rows').children[position].focus();
    };
    return button({class: 'row', 'aria-expanded': Boolean(item.isOpen)}, toggle, ...cells);
  }

  // Each row's results hold a lane down to their last reader.
  function drawEdges(rows) {
    const rowOf = new Int32Array(nodes.length);
    rows.forEach(({item}, position) => rowOf.fill(position, item.first, item.last + 1));
    const readers = rows.map(() => new Set());
    nodes.forEach((node, i) => {
      for (const source of node.sources) if (rowOf[source] !== rowOf[i]) readers[rowOf[source]].add(rowOf[i]);
    });
    const busyUntil = [];
    const lanes = rows.map(({item}, position) => {
      if (item.isOpen) return 0;
      let lane = busyUntil.findIndex(until => until <= position);
      if (lane < 0) lane = busyUntil.length;
      busyUntil[lane] = [...readers[position]].at(-1) ?? position;
      return lane;
    });
    const spacing = laneWidth * Math.min(1, mostLanes / busyUntil.length);
    const x = position => 8 + spacing * lanes[position];
    const y = position => rowHeight * (position + 0.5);
    const colour = position => `var(--kind${[0, 4, 3, 2, 5, 1][lanes[position] % 6]})`;
    const bend = rowHeight / 2;
    const edges = readers.flatMap((targets, from) => (targets.size ? [svg('path', {
      stroke: colour(from),
      d: [...targets].map(to => `M${x(from)},${y(from)}V${y(to) - bend}Q${x(from)},${y(to)} ${x(to)},${y(to)}`).join(''),
    })] : []));
    const dots = rows.flatMap(({item}, position) =>
      (item.isOpen ? [] : [svg('circle', {cx: x(position), cy: y(position), r: item.children ? 5 : 3.5, fill: colour(position)})]));
    replaceAll(fill(byId('edges'), {width: 16 + spacing * busyUntil.length, height: rowHeight * rows.length}, []), [...edges, ...dots]);
  }

  function draw() {
    const rows = visible(roots, 0);
    replaceAll(byId('rows'), rows.map(rowElement));
    drawEdges(rows);
  }

  // The largest module is opened for as long as there is little to see.
  for (let rows; (rows = visible(roots, 0)).length < 12;) {
    const closed = rows.map(row => row.item).filter(item => item.children && !item.isOpen);
    if (!closed.length) break;
    closed.reduce((a, b) => (b.last - b.first > a.last - a.first ? b : a)).isOpen = true;
  }
  draw();
}
)script";

}  // namespace metafx::detail::html
