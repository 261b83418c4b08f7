#pragma once

#include <string_view>

namespace metafx::detail::html {

// The table. It sorts and filters all rows, and draws a page of them at a time.
inline constexpr std::string_view table_script = R"script(
{
  const label = (title, of) => ({title, of, text: of});
  const amount = (title, key, format) => ({title, isNumber: true, of: row => row[key], text: row => (row[key] ? format(row[key]) : '')});
  const cost = (title, key, format) => ({...amount(title, key, format), text: row => costText(row[key], format, row)});
  const figures = [
    amount('parameters', 'parameters', countText),
    cost('forward', 'forward', flopsText),
    cost('backward', 'backward', flopsText),
    ...(report.modules[0].recomputed ? [amount('recomputed', 'recomputed', flopsText)] : []),
    amount('saved', 'saved', bytesText),
    ...(report.showsTime ? [cost('time', 'seconds', secondsText)] : []),
  ];
  const views = {
    module: {rows: report.modules, labels: [label('module', row => row.path || '(all)'), label('type', row => row.type)]},
    op: {rows: report.ops, labels: [label('op', row => row.op), amount('calls', 'calls', String)]},
    node: {
      rows: report.nodes.filter(node => node.isCall),
      labels: [label('node', row => row.name), label('op', row => row.op),
               label('module', row => report.modules[row.module].path), label('results', row => row.results)],
    },
  };
  const pageSize = 200;
  const collator = new Intl.Collator('en', {numeric: true});
  const {tHead, tBodies: [body]} = byId('table');
  let order = {};
  let pending = [];

  const columns = () => [...views[byId('by').value].labels, ...figures];
  const cell = (tag, column, content) => html(tag, column.isNumber ? {class: 'number'} : {}, content);

  function showMore() {
    for (const row of pending.splice(0, pageSize))
      body.append(html('tr', {}, ...columns().map(column => cell('td', column, column.text(row)))));
    byId('more').hidden = !pending.length;
  }

  function sortBy(column) {
    order = {column, isDescending: order.column === column ? !order.isDescending : Boolean(column.isNumber)};
    draw();
    tHead.querySelector('[aria-sort] button').focus();
  }

  function draw() {
    const {rows, labels} = views[byId('by').value];
    const words = byId('filter').value.toLowerCase().split(' ');
    pending = rows.filter(row => {
      const text = labels.map(column => column.text(row)).join(' ').toLowerCase();
      return words.every(word => text.includes(word));
    });
    if (columns().includes(order.column)) {
      const {of, isNumber} = order.column;
      pending.sort((a, b) => (order.isDescending ? -1 : 1) * (isNumber ? of(a) - of(b) : collator.compare(of(a), of(b))));
    }
    byId('count').textContent = `${pending.length} of ${rows.length} rows`;
    tHead.replaceChildren(html('tr', {}, ...columns().map(column => {
      const head = cell('th', column, button({}, () => sortBy(column), column.title));
      if (column === order.column) head.setAttribute('aria-sort', order.isDescending ? 'descending' : 'ascending');
      return head;
    })));
    body.replaceChildren();
    showMore();
  }

  byId('filter').oninput = byId('by').onchange = draw;
  byId('more').onclick = showMore;
  draw();
}
)script";

}  // namespace metafx::detail::html
