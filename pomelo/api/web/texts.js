/* Text that a person judges: a command, a diff, a program's output. */

import { h, spell } from "./dom.js";
import { count, plural } from "./format.js";

// Characters that show as nothing or as a plain space, and a Greek or Cyrillic letter in a Latin word.
const INVISIBLE = /(?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/u;
const LOOKALIKE = /(?<=[a-z])[\p{sc=Cyrillic}\p{sc=Greek}]|[\p{sc=Cyrillic}\p{sc=Greek}](?=[a-z])/u;
// So much blank space could push the rest of a command out of sight.
const BLANK_LINES = /\n(?:[ \t]*\n){4,}/;
const BLANKS = /[ \t]{100,}/;
const HIDING = new RegExp(`(${[BLANK_LINES, BLANKS, INVISIBLE, LOOKALIKE].map((one) => one.source).join("|")})`, "u");

export const LINE_KINDS = { "+": "good", "-": "bad", "@": "busy", "\\": "muted" }; // by the mark of a diff's line

const STYLE_CODE = /\x1b(?:\[([\d;:]*)m|\[[0-2]?K|\(B)/;
const COLOURS = ["", "red", "green", "yellow", "blue", "magenta", "cyan", ""];
const [HEAD_LINES, TAIL_LINES] = [5, 20];

/** `text` with a visible mark in place of whatever could hide or disguise a part of it. */
export function revealed(text) {
  return text.split(HIDING).map((part, place) => (place % 2 ? mark(part) : part));
}

/** `text` with each invisible character spelled out, for a reader that gets no marks. */
export const spelled = (text) => text.replace(new RegExp(INVISIBLE, "gu"), spell);

/** A file's name. Unlike in other text, a tab, a line break and a blank at the end of a part are marked too. */
export function pathName(path) {
  const parts = path.split(/([\t\n]|(?<=^|\/| ) | (?=$|\/))/);
  return h(
    "code.path.exact",
    parts.map((part, place) => (place % 2 ? h("mark", spell(part)) : revealed(part))),
  );
}

function mark(hiding) {
  const shown = (text) => h("mark", text);
  if (BLANK_LINES.test(hiding)) return ["\n", shown(plural(hiding.split("\n").length - 2, "blank line")), "\n"];
  return shown(BLANKS.test(hiding) ? plural(hiding.length, "blank") : spell(hiding));
}

/** Whole, and in the order in which a program reads it. */
export const exact = (text) => h("pre.code.exact", revealed(text));

/** The text of a terminal, without the empty rows between its top and its bottom. */
export function screenText(text) {
  const rows = text.replace(/ +$/gm, "").replace(/\n{3,}/g, "\n\n");
  return h("pre.code.screen", { tabindex: 0 }, rows.replace(/^\n+|\n+$/g, ""));
}

/** Each line starts with its mark. */
export function diff(lines) {
  const line = (text) => h("div", { class: LINE_KINDS[text[0]] }, revealed(text || " "));
  return h("pre.code.diff.exact", lines.map(line));
}

/** A program's output in its colours. Of a long one the start and the end show, and `fold` opens the rest. */
export function output(text, fold, key) {
  const lines = text.replace(/\r?\n$/, "").split(/\r*\n|\r/);
  const block = (start, end) => h("pre.code.output", { tabindex: 0 }, coloured(lines.slice(start, end).join("\n")));
  if (lines.length <= 2 * (HEAD_LINES + TAIL_LINES)) return block(0);
  const summary = `${count(lines.length - HEAD_LINES - TAIL_LINES)} more lines`;
  return [block(0, HEAD_LINES), fold(key, summary, () => block(HEAD_LINES, -TAIL_LINES)), block(-TAIL_LINES)];
}

/** Only bold and six colours are kept, so that no style can make text unreadable. Other codes are spelled out. */
function coloured(text) {
  let style = {};
  return text.split(STYLE_CODE).map((part, place) => {
    if (place % 2 === 0) return part && h("span", { class: [style.colour, style.bold].join(" ").trim() }, part);
    if (part !== undefined) style = restyled(style, part.split(";").map(Number));
    return null;
  });
}

function restyled(before, codes) {
  let style = { ...before };
  while (codes.length) {
    const code = codes.shift();
    if (code === 0) style = {};
    else if (code === 1) style.bold = "strong";
    else if (code === 22) style.bold = "";
    else if (code === 39) style.colour = "";
    else if (code >= 30 && code <= 37) style.colour = COLOURS[code - 30];
    else if (code >= 90 && code <= 97) style.colour = COLOURS[code - 90];
    else if (code === 38 || code === 48) {
      const fromPalette = codes.shift() === 5;
      const [number] = codes.splice(0, fromPalette ? 1 : 3);
      if (code === 38) style.colour = fromPalette && number < 16 ? COLOURS[number % 8] : "";
    }
  }
  return style;
}
