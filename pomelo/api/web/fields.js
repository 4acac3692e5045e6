/* The fields of a form, with their labels. */

import { h } from "./dom.js";

export const NEW_BRANCH = "There is no such branch yet, so it will be made.";

export function field(label, control, hint) {
  return h(".field", { key: label }, h("label", h("span.strong", label), control), hint && h("p.muted.small", hint));
}

export function checkbox(label, props) {
  return h("label.row.checkbox", { key: label }, h("input", { type: "checkbox", ...props }), label);
}

/** Each choice is a value and its text. */
export function select(choices, chosen, props) {
  const option = ([value, text]) => h("option", { key: value, value, selected: value === chosen }, text);
  return h("select", props, choices.map(option));
}

/** `branches` is the API's list of them, once that is known. */
export const isNewBranch = (name, branches) => Boolean(name && branches) && !branches.names.includes(name);

/** It suggests the `branches`, and says so if it holds another name, which may be a slip. */
export function branchField(label, props, branches, hint) {
  const control = [
    h("input", { type: "text", list: "branches", autocomplete: "off", spellcheck: "false", ...props }),
    h(
      "datalist",
      { id: "branches" },
      branches?.names.map((value) => h("option", { value })),
    ),
  ];
  return field(label, control, isNewBranch(props.value.trim(), branches) ? NEW_BRANCH : hint);
}
