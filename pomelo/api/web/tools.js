/* A tool call's input, whole: a command as text, an edit as a diff, and every other field as it is. */

import { h } from "./dom.js";
import { json, words } from "./format.js";
import { diff, exact, revealed } from "./texts.js";

// The fields that say what a tool does to its file. The real diff of that file stands in for them.
export const CHANGE_FIELDS = new Map([
  ["Write", ["content"]],
  ["Edit", ["old_string", "new_string"]],
  ["NotebookEdit", ["new_source"]],
]);
const isText = (value) => typeof value === "string";

export const pathOf = (input) => input.file_path ?? input.notebook_path;

/** A file in `folder`, the session's own, is named from there. Any other keeps its whole path. */
export function fileName(path, folder) {
  const inside = folder && path.startsWith(`${folder}/`) && !path.split("/").includes("..");
  return h("code.strong.exact", { title: path }, revealed(inside ? path.slice(folder.length + 1) : path));
}

/** `change` shows what the call does to its file. Without it, only the input itself is shown. */
export function toolInput(name, input, folder, change) {
  if (input?.constructor !== Object) return exact(json(input) ?? "");
  const rest = { ...input };
  const parts = [];
  const take = (field) => {
    delete rest[field];
    return input[field];
  };
  for (const field of ["file_path", "notebook_path"]) {
    if (isText(input[field])) parts.push(fileName(take(field), folder));
  }
  if (isText(input.command)) parts.push(exact(take("command")));
  if (name === "Edit" && take("replace_all")) parts.push(h("p.strong.tone.wait", "It replaces every occurrence."));
  if (change) {
    CHANGE_FIELDS.get(name).forEach(take);
    parts.push(change);
  } else if (name === "Edit" && isText(input.old_string) && isText(input.new_string)) {
    parts.push(diff([...marked("-", take("old_string")), ...marked("+", take("new_string"))]));
  } else if (name === "Write" && isText(input.content)) {
    parts.push(h("p.small.muted", "The whole file, in place of whatever it held:"), exact(take("content")));
  }
  return [parts, Object.entries(rest).map(field)];
}

/** One line that tells two calls of a tool apart. */
export function gist(input) {
  const named = ["command", "file_path", "pattern", "url", "role", "description"].map((name) => input?.[name]);
  const text = [...named, ...Object.values(input ?? {})].find(isText) ?? "";
  return (text === input?.file_path ? text.split("/").at(-1) : text).slice(0, 200);
}

const marked = (mark, text) => (text ? text.split("\n").map((line) => `${mark} ${line}`) : []);

function field([name, value]) {
  const text = json(value);
  const label = h("span.muted", revealed(words(name)), ": ");
  return text.includes("\n") ? h("div", h("p.small", label), exact(text)) : h("p.small.prose", label, revealed(text));
}
