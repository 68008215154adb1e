// Builds elements. A string is always a text node, so users' text never becomes markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, '');
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return put(element, children);
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split('.');
  const element = create(tag);
  element.classList.add(...classes);
  const hasAttributes = rest[0] != null && Object.getPrototypeOf(rest[0]) === Object.prototype;
  return fill(element, hasAttributes ? rest.shift() : {}, rest);
}

// h('a.button', {href}, 'text', child, [more]). Attributes are optional.
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS('http://www.w3.org/2000/svg', tag), selector, rest);

// put replaces an element's children, leaving out those that are false, null or empty.
export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// region gives an element and a function that redraws it only when its data
// changes, so that a live page does not take away the focus or a selection.
export function region(selector, draw) {
  const element = h(selector);
  let shown;
  const update = (...data) => {
    const text = JSON.stringify(data);
    if (text === shown) return;
    shown = text;
    const focusable = () => [...element.querySelectorAll('a, button')];
    const focused = focusable().indexOf(document.activeElement);
    put(element, draw(...data));
    focusable()[focused]?.focus({ preventScroll: true });
  };
  return [element, update];
}
