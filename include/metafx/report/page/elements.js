// Makes and finds elements. Text enters the page only as text nodes.

export const byId = id => document.getElementById(id);

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

function fill(element, attributes, children) {
  setAttributes(element, attributes);
  element.append(...children);
  return element;
}

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

// The namespace is taken from an element, so that the page holds no URL.
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS(byId('edges').namespaceURI, tag), attributes, children);
}

export function button(attributes, action, ...children) {
  const element = html('button', attributes, ...children);
  element.onclick = action;
  return element;
}

// One at a time, as there may be more children than a call can have arguments.
export function replaceChildren(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
}

export function showTip(event, text) {
  const tip = byId('tip');
  tip.textContent = text;
  tip.hidden = false;
  tip.style.left = '0'; // near the right edge it would wrap, and measure too narrow
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, window.innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, window.innerHeight - tip.offsetHeight - 4))}px`;
}

export function hideTip() {
  byId('tip').hidden = true;
}
