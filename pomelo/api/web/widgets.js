/* The parts that several pages use. */

import { h, redraw } from "./dom.js";
import { compact, count, tokens, tone, words } from "./format.js";

export const badge = (state, text = words(state)) => h("span.badge", { class: tone(state) }, text);
export const code = (text) => h("pre.code", text);
export const empty = (title, advice = "") => h("p.empty", h("strong", title), withCode(advice));
export const notice = (kind, ...text) => h("p.notice", { class: kind }, text);
export const section = (title, ...content) =>
  h("section", { key: title, "aria-label": title }, h("h3", title), content);

/** Pomelo's messages put a command between backticks. */
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", part) : part));

export function card(title, controls, ...content) {
  return h("section.card", { "aria-label": title, key: title }, h("header", h("h2", title), controls), content);
}

export function heading(title, facts, ...controls) {
  const line = facts
    .filter(Boolean)
    .flatMap((fact) => [" · ", fact])
    .slice(1);
  return h("header.row.heading", h("div", h("h1.row", title), h("p.muted", line)), controls);
}

/** Each entry is a name, a figure and an optional remark. */
export function stats(...entries) {
  const entry = ([name, figure, remark]) =>
    h("div", h("dt", name), h("dd", figure, remark && [" ", h("small", remark)]));
  return h("dl.card.stats", entries.filter(Boolean).map(entry));
}

/** `parts` maps a state to its amount. */
export function bar(parts, total, name) {
  const shown = Object.entries(parts).filter(([, amount]) => amount);
  const label =
    name ?? `${shown.map(([state, amount]) => `${count(amount)} ${state}`).join(", ") || 0} of ${count(total)}`;
  const part = ([state, amount]) => h("span", { class: tone(state), style: `width: ${(100 * amount) / total}%` });
  return h(".bar", { role: "img", "aria-label": label, title: label }, shown.map(part));
}

export function usage(used) {
  const title = Object.entries(used)
    .map(([kind, amount]) => `${words(kind)}: ${count(amount)}`)
    .join("\n");
  return h("span", { title }, compact(tokens(used)));
}

/** Each column is a title, the cell of an item, and classes. `about` gives a row's props, with its key. */
export function table(columns, items, about) {
  const cells = (item) => columns.map(([, cell, classes]) => h("td", { class: classes }, cell(item)));
  const titles = columns.map(([title, , classes]) => h("th", { scope: "col", class: classes }, title));
  return h(
    "table",
    h("thead", h("tr", titles)),
    h(
      "tbody",
      items.map((item) => h("tr", about(item), cells(item))),
    ),
  );
}

/** Shows a long list a piece at a time. */
export function pager(step) {
  let limit = step;
  const extend = () => redraw((limit += step));
  return {
    of: (items) => items.slice(0, limit),
    more: ({ length }) =>
      length > limit &&
      h("footer", h("button.quiet", { onclick: extend }, `Show more (${count(length - limit)} left)`)),
  };
}

/** Sections whose content is built only once they are open. */
export function folds() {
  const opened = new Set();
  return (key, summary, content, classes) => {
    const ontoggle = (event) => redraw(event.target.open ? opened.add(key) : opened.delete(key));
    const open = opened.has(key);
    return h(
      "details",
      { key, class: classes, open, ontoggle },
      h("summary.clip", summary),
      open && h(".body", content()),
    );
  };
}

/** Groups the items for which `kind` is the same. Fewer than three of a kind each stay in a group of their own. */
export function grouped(items, kind) {
  const groups = [...Map.groupBy(items, kind).values()];
  return groups.flatMap((group) => (group.length < 3 ? group.map((item) => [item]) : [group]));
}
