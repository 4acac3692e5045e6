/* Keys that act on a page. None of them does while a person types. */

import { drawNow, h } from "./dom.js";

const FIELDS = "textarea, select, input:not([type=checkbox])";
const NAMES = { ArrowDown: "↓", ArrowUp: "↑", Escape: "Esc" };

export const isCtrlEnter = ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey);

/** Each of `shortcuts` has `keys`, `does`, which says what for, and `run(place of the key)`, which may decline with false. */
export function obey(event, shortcuts) {
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches(FIELDS)) {
    if (event.key !== "Escape") return;
    event.preventDefault(); // it would empty a search box
    return event.target.blur();
  }
  const shortcut = shortcuts.find(({ keys, run }) => run && keys.includes(event.key));
  if (!shortcut || (event.repeat && !shortcut.repeats)) return;
  drawNow(); // the key before may have changed what this one acts on
  if (shortcut.run(shortcut.keys.indexOf(event.key)) !== false) event.preventDefault();
}

export function keyList(shortcuts) {
  const entry = ({ keys, does }) => [
    h(
      "dt",
      keys.map((key) => h("kbd", NAMES[key] ?? key)),
    ),
    h("dd", does),
  ];
  return h("dl.shortcuts.small", shortcuts.map(entry));
}
