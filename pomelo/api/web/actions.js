/* Buttons that call the API, and the message of one that failed. */

import { call } from "./api.js";
import { h, redraw } from "./dom.js";
import { live } from "./live.js";
import { withCode } from "./widgets.js";

const running = new Set();
let message = null;

/** Shows `text` until it is closed or the next action begins. */
export function complain(text, tone = "bad") {
  message = { text, tone };
  redraw();
}

/** Shows the notices of a call that has succeeded. */
export function tell(notices) {
  if (notices.length) complain(notices.map((text) => `Note: ${text}.`).join("\n"), "wait");
}

/** Awaits `work`, unless work with the same `key` is under way. */
export async function act(key, work) {
  if (running.has(key)) return;
  running.add(key);
  message = null;
  redraw();
  try {
    await work();
  } catch (error) {
    complain(error.message);
  }
  running.delete(key);
  redraw();
}

/** A button that runs `work(element)`. With `sure`, the person is asked that first. `idle` disables it, and
    `shortcut` names the key with which its page presses it. */
export function action(label, key, work, { kind, idle, sure, title, shortcut } = {}) {
  function onclick(event) {
    // The second click of a double click would land on whatever has moved under the pointer.
    if (event.detail > 1 || running.has(key) || (sure && !confirm(sure))) return;
    act(key, () => work(event.target));
  }
  const state = { disabled: idle || !live.connected, "aria-busy": running.has(key), "aria-keyshortcuts": shortcut };
  // A button with another label or purpose is another element, so it counts as having just appeared.
  return h("button", { type: "button", key: `${label} ${key}`, class: kind, title, onclick, ...state }, label);
}

/** An `action` that is one call. `done` gets the reply. */
export function button(label, path, body, { done, ...options } = {}) {
  async function work() {
    const reply = await call(path, body);
    done?.(reply);
  }
  return action(label, path + JSON.stringify(body), work, options);
}

export function toast() {
  if (!message) return null;
  const close = h("button.quiet", { onclick: () => redraw((message = null)) }, "Close");
  const props = { role: "alert", key: "toast", class: message.tone };
  return h(".notice.toast.row", props, h("span.grow.prose", withCode(message.text)), close);
}
