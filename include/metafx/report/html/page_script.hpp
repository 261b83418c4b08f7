#pragma once

#include <string_view>

namespace metafx::detail::html {

// What the views share, and the summary. Text enters the page only as text nodes.
inline constexpr std::string_view page_script = R"script(
const byId = id => document.getElementById(id);
const report = JSON.parse(byId('data').textContent);
const sumOf = (items, figure = item => item) => items.reduce((sum, item) => sum + figure(item), 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId('edges').namespaceURI, tag), attributes, children);

function button(attributes, action, ...children) {
  const element = html('button', attributes, ...children);
  element.onclick = action;
  return element;
}

function replaceAll(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
}

const threeDigits = value => value.toFixed((value < 99.95) + (value < 9.995));
function withPrefix(value, unit) {
  const prefixes = ['', 'k', 'M', 'G', 'T', 'P', 'E', 'Z', 'Y'];
  let prefix = 0;
  for (; value >= 999.5 && prefix + 1 < prefixes.length; ++prefix) value /= 1000;
  return `${prefix ? threeDigits(value) : Math.round(value)} ${prefixes[prefix]}${unit}`.trim();
}
const bytesText = value => withPrefix(value, 'B');
const flopsText = value => withPrefix(value, 'FLOP');
const countText = value => withPrefix(value, '');
function secondsText(value) {
  const units = ['s', 'ms', '\u00b5s', 'ns'];
  let unit = 0;
  for (; value < 0.9995 && unit + 1 < units.length; ++unit) value *= 1000;
  return `${threeDigits(value)} ${units[unit]}`;
}

// A cost that leaves out an unknown kernel is marked, and is never shown as nothing.
const costText = (value, format, row) => [value ? format(value) : '', row.uncounted ? '?' : ''].filter(Boolean).join(' + ');

function showTip(event, text) {
  const tip = byId('tip');
  tip.textContent = text;
  tip.hidden = false;
  tip.style.left = '0';
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4))}px`;
}
const hideTip = () => { byId('tip').hidden = true; };

for (const row of report.modules) {
  row.label ??= report.name;
  row.trail ??= [row];
  row.children = row.children.map(position => report.modules[position]);
  for (const child of row.children) {
    child.label = child.path.slice(row.path ? row.path.length + 1 : 0);
    child.trail = [...row.trail, child];
  }
}

document.title = `${report.name}: metafx report`;
byId('name').append(report.name);
byId('title').append(report.title);
byId('notes').append(report.notes);
for (const [label, text] of report.summary) byId('summary').append(html('dt', {}, label), html('dd', {}, text));
)script";

}  // namespace metafx::detail::html
