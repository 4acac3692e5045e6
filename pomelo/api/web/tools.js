/* A tool call's input, whole: a command as text, an edit as a diff, and every other field as it is. */

import { h } from "./dom.js";
import { json, words } from "./format.js";
import { changes, code, diff } from "./widgets.js";

const isText = (value) => typeof value === "string";

/** A file in `folder`, the session's own, is named from there. Any other keeps its whole path. */
export function toolInput(name, input, folder) {
  if (input?.constructor !== Object) return code(json(input));
  const rest = { ...input };
  const take = (field) => isText(input[field]) && delete rest[field] && input[field];
  const inside = (path) => folder && path.startsWith(`${folder}/`) && !path.split("/").includes("..");
  const file = (path) => h("code.strong", { title: path }, inside(path) ? path.slice(folder.length + 1) : path);
  if (rest.replace_all === false) delete rest.replace_all;
  const parts = [take("file_path") && file(input.file_path), take("command") && code(input.command)];
  if (isText(input.old_string) && isText(input.new_string)) {
    parts.push(diff(changes(take("old_string"), take("new_string"))));
  } else if (name === "Write" && input.content && take("content")) {
    parts.push(diff(changes("", input.content.replace(/\n$/, ""))));
  }
  return [parts, Object.entries(rest).map(field)];
}

/** One line that tells two calls of a tool apart. */
export function gist(input) {
  const named = ["command", "file_path", "pattern", "url", "role", "description"].map((name) => input?.[name]);
  const text = [...named, ...Object.values(input ?? {})].find(isText) ?? "";
  return (text === input?.file_path ? text.split("/").at(-1) : text).slice(0, 200);
}

function field([name, value]) {
  const text = json(value);
  const label = h("span.muted", `${words(name)}: `);
  return text.includes("\n") ? h("div", h("p.small", label), code(text)) : h("p.small.prose", label, text);
}
