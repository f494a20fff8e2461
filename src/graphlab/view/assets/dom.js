// Making elements. Strings only ever become text nodes, so users' text cannot become markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  setChildren(element, ...children);
  return element;
}

export function setChildren(element, ...children) {
  const present = (child) => child != null && child !== false && child !== "";
  element.replaceChildren(...children.flat(2).filter(present));
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

export function button(label, onclick, face = label, className = null) {
  const attributes = { type: "button", "aria-label": label, title: label, class: className };
  return html("button", { ...attributes, onclick }, face);
}

export function icon(path) {
  return svg("svg", { viewBox: "0 0 16 16", class: "icon", "aria-hidden": "true" },
    svg("path", { d: path }));
}

/** Touches the element only if the value differs, which keeps a step cheap on a large graph. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setClasses(element, ...names) {
  const value = names.filter(Boolean).join(" ");
  if (element.getAttribute("class") !== value) element.setAttribute("class", value);
}
