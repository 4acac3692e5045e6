/* Buttons that call the API, and the message of one that failed. */

import { call } from "./api.js";
import { h, redraw } from "./dom.js";
import { live } from "./live.js";
import { withCode } from "./widgets.js";

const running = new Set();
let failure = null;

/** Calls `path` with `body`, unless a call with the same `key` is under way. */
export async function act(key, path, body, done) {
  if (running.has(key)) return;
  running.add(key);
  failure = null;
  redraw();
  try {
    const reply = await call(path, body);
    done?.(reply);
  } catch (error) {
    failure = error.message;
  }
  running.delete(key);
  redraw();
}

/** `body` may be a function of the button. With `sure`, the person is asked that first. `idle` disables it. */
export function button(label, path, body, { kind, idle, sure, done, title, key = path + JSON.stringify(body) } = {}) {
  function onclick(event) {
    // The second click of a double click would land on whatever has moved under the pointer.
    if (event.detail > 1 || running.has(key) || (sure && !confirm(sure))) return;
    act(key, path, typeof body === "function" ? body(event.target) : body, done);
  }
  const state = { disabled: idle || !live.connected, "aria-disabled": running.has(key) };
  return h("button", { type: "button", key: label, class: kind, title, onclick, ...state }, label);
}

export function toast() {
  const close = h("button.quiet", { onclick: () => redraw((failure = null)) }, "Close");
  const props = { role: "alert", key: "toast" };
  return failure && h(".notice.toast.bad.row", props, h("span.grow", withCode(failure)), close);
}
