/* Pages describe themselves with `h`, and `mount` keeps the document in step, so focus, selection and open
   sections outlive an update. A string only ever becomes a text node. */

const UNSAFE = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu;
const PROPERTIES = /^(on|value$|disabled$|selected$|checked$)/;
const described = new WeakMap();
let paint = () => {};
let due = false;

/** A character as a program would write it: `\x1b`, `\u200b` or `\u{e0041}`. */
export function spell(char) {
  const digits = char.codePointAt(0).toString(16);
  if (digits.length > 4) return `\\u{${digits}}`;
  return digits.length > 2 ? `\\u${digits.padStart(4, "0")}` : `\\x${digits.padStart(2, "0")}`;
}

/** Control and direction characters could hide a part of a text, so they are spelled out. */
export function plain(text) {
  return String(text).replaceAll("\r\n", "\n").replace(UNSAFE, spell);
}

/** `h("a.link", {href}, ...children)`. The props are optional, and `key` tells siblings apart. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Part(tag || "div", props, listed(children));
}

/** `around` is given each change of the document, as a function to call. */
export function mount(root, view, around = (draw) => draw()) {
  paint = () => around(() => fill(root, listed([view()])));
  paint();
}

export function redraw() {
  if (due) return;
  due = true;
  requestAnimationFrame(() => {
    due = false;
    paint();
  });
}

/** For a key whose effect has to be there before the next key comes. */
export function drawNow() {
  paint();
}

/** Once what is about to be drawn is there. */
export function focusSoon(selector) {
  redraw();
  requestAnimationFrame(() => document.querySelector(selector)?.focus());
}

class Part {
  constructor(tag, { key, ...props }, children) {
    Object.assign(this, { tag, key, props, children, kind: `${tag} ${key ?? ""}` });
  }
}

function listed(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}

function fill(parent, children) {
  const kindOf = (child) => (child instanceof Part ? child.kind : child instanceof Element ? child : "text");
  const spare = Map.groupBy(parent.childNodes, (node) => kindOf(described.get(node) ?? node));
  const nodes = children.map((child) => {
    const node = spare.get(kindOf(child))?.shift();
    return child instanceof Element ? child : child instanceof Part ? element(node, child) : text(node, child);
  });
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function text(node = new Text(), value) {
  const data = plain(value);
  if (node.data !== data) node.data = data;
  return node;
}

function element(node, part) {
  node ??= document.createElement(part.tag);
  if (described.get(node) === part) return node; // a page keeps what is costly to describe, such as a long diff
  const before = described.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...part.props })) {
    const value = part.props[name];
    if (value === before[name]) continue;
    if (name === "style") node.style.cssText = value ?? "";
    else if (PROPERTIES.test(name)) node[name] = value ?? null;
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  described.set(node, part);
  fill(node, part.children);
  return node;
}
