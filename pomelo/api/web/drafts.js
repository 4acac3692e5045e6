/* What a person has typed and not yet sent. It is kept in the browser's storage, so it outlives a reload. */

import { complain } from "./actions.js";
import { redraw } from "./dom.js";

const PREFIX = "draft ";
const loaded = new Map(); // by key; null for a draft that is blank

// Another tab has changed a draft.
addEventListener("storage", ({ key }) => redraw(loaded.delete(key)));

/** The draft with that name, whose fields begin as `blank`. */
export function draft(name, blank) {
  const key = PREFIX + name;

  /** The fields, and an `id` that is new after each change. A call that is repeated with it does its work once. */
  function read() {
    if (!loaded.has(key)) loaded.set(key, JSON.parse(localStorage.getItem(key)));
    return { ...blank, ...loaded.get(key) };
  }

  function change(fields) {
    const { id, ...changed } = { ...read(), ...fields };
    const isBlank = JSON.stringify(changed) === JSON.stringify(blank);
    store(isBlank ? null : { ...changed, id: crypto.getRandomValues(new Uint32Array(4)).join("-") });
  }

  /** Forgets what was sent, unless it has been changed since. */
  function forget(sent) {
    if (read().id === sent.id) store(null);
  }

  function store(fields) {
    loaded.set(key, fields);
    redraw();
    try {
      if (fields) localStorage.setItem(key, JSON.stringify(fields));
      else localStorage.removeItem(key);
    } catch {
      complain("The browser's storage is full, so a reload would lose what you have typed.", "wait");
    }
  }

  /** The props of a text field or a checkbox that edits one of the fields. */
  function bind(field) {
    const property = typeof blank[field] === "boolean" ? "checked" : "value";
    return { [property]: read()[field], oninput: ({ target }) => change({ [field]: target[property] }) };
  }

  return { read, change, forget, bind };
}
