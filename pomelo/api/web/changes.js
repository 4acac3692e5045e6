/* A ticket's diff, file by file, with line numbers. */

import { call } from "./api.js";
import { h, redraw } from "./dom.js";
import { count, plural } from "./format.js";
import { resource } from "./resource.js";
import { LINE_KINDS, pathName, revealed } from "./texts.js";
import { badge, notice } from "./widgets.js";

const LINES_AT_ONCE = 6000; // of a whole diff at first, and of one file at each press of its button
const CHARS_OF_A_LINE = 200; // a longer line counts as several
const LINES_OF_A_BLOCK = 100; // the browser lays out only the blocks that are in sight
const MOST_INDEXED = 300; // files
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const MODES = {
  100644: "a plain file",
  100755: "an executable file",
  120000: "a symbolic link",
  160000: "a submodule",
};

/** With `notes`, lines take comments: it has `on(path)`, `box(comment)` and `open(path, line)`. */
export function changes(batch, id, notes) {
  const found = resource(async (before) => {
    const { version, files } = await call("app/changes", { batch, tickets: [id], known: before?.version });
    return files ? { version, files: prepared(files) } : before;
  }, 1000);

  let shown;

  function view(newest, nothing) {
    // A newer diff waits while a comment is typed, since it might take the field away.
    if (!shown || !document.activeElement.matches(".file textarea")) shown = newest;
    const { files } = shown;
    if (!files.length) return h("p.muted", nothing);
    return [
      index(files),
      h(
        ".files",
        { key: "files" },
        files.map((file) => fileView(file, notes)),
      ),
    ];
  }

  return {
    reload: found.reload,
    isLoaded: () => Boolean(shown),
    /** Whether the line that a comment is on is still there, with the same number. */
    has: (comment) => shown.files.some((file) => file.path === comment.path && placeOf(comment, file) >= 0),
    /** `nothing` is said of a ticket with no changes. */
    view: (nothing) => [
      found.data && found.error && notice("bad", `This diff may be out of date: ${found.error.message}`),
      found.show((data) => view(data, nothing)),
    ],
  };
}

/** Whether a comment is on that line of its file. */
const isOn = (comment, line) =>
  comment.side === line.side && comment.number === line.number && comment.code === line.code;

const placeOf = (comment, file) => file.lines.findIndex((line) => isOn(comment, line));

function prepared(files) {
  const all = files.map((file, place) => {
    const content = file.lines.filter((line) => "+- ".includes(line[0]));
    // Where only some lines end so, each of them shows its mark.
    const crlf = content.length > 0 && content.every((line) => line.endsWith("\r"));
    return { ...file, place, crlf, lines: numbered(file.lines, crlf), memory: new Map() };
  });
  // The shortest files come first, so that a long one that was generated does not crowd them out.
  let left = LINES_AT_ONCE;
  for (const file of all.toSorted((a, b) => a.lines.length - b.lines.length)) {
    const [shown, cost] = fitting(file.lines, left);
    file.shown = shown;
    left -= cost;
  }
  return all;
}

/** A line of the file has a `side` and its `number` there: in the old version if it is removed, else in the new. */
function numbered(texts, crlf) {
  let [before, after] = [0, 0];
  return texts.map((text) => {
    const [mark] = text;
    if (mark === "@") [before, after] = HUNK.exec(text).slice(1).map(Number);
    if (mark === "@" || mark === "\\") return { mark, code: text.slice(1) };
    const line = { mark, code: text.slice(1, crlf ? -1 : undefined), side: mark === "-" ? "old" : "new" };
    if (mark !== "+") line.before = before++;
    if (mark !== "-") line.after = after++;
    line.number = line.after ?? line.before;
    return line;
  });
}

/** How many of the first lines fit into `room`, and how much of it they take. */
function fitting(lines, room) {
  let [amount, cost] = [0, 0];
  while (amount < lines.length && cost < room) cost += 1 + Math.floor(lines[amount++].code.length / CHARS_OF_A_LINE);
  return [amount, cost];
}

/** Describing thousands of lines at each update would be slow, so a part is kept for as long as `state` is the same. */
function kept(file, name, state, describe) {
  const signature = JSON.stringify(state);
  if (file.memory.get(name)?.signature !== signature) file.memory.set(name, { signature, part: describe() });
  return file.memory.get(name).part;
}

function amounts({ added, removed }) {
  return h("span.number.small", h("span.tone.good", `+${count(added)}`), " ", h("span.tone.bad", `−${count(removed)}`));
}

function title(file) {
  const name = file.status === "renamed" ? [pathName(file.old_path), " → ", pathName(file.path)] : pathName(file.path);
  return [
    h("span.grow", name),
    file.status !== "changed" && badge(file.status),
    file.binary ? badge("binary") : amounts(file),
  ];
}

function index(files) {
  const total = (field) => files.reduce((sum, file) => sum + file[field], 0);
  const entry = (file) => {
    const onclick = () => goTo(document.querySelectorAll(".file")[file.place]);
    return kept(file, "entry", null, () => h("li.row", { onclick }, title(file)));
  };
  const rest = files.length > MOST_INDEXED && h("li.muted", `and ${count(files.length - MOST_INDEXED)} more, below`);
  return h(
    ".index",
    { key: "index" },
    h("p.row.muted.small", plural(files.length, "file"), amounts({ added: total("added"), removed: total("removed") })),
    files.length > 1 && h("ul", { "aria-label": "Files" }, files.slice(0, MOST_INDEXED).map(entry), rest),
  );
}

/** What the lines of a file do not show. */
function remarks({ status, old_mode, new_mode, binary, crlf, lines }) {
  const mode = new_mode ?? old_mode;
  const hasNewMode = old_mode && new_mode && old_mode !== new_mode;
  return [
    hasNewMode && `It was ${MODES[old_mode]}, and is now ${MODES[new_mode]}.`,
    !hasNewMode && mode && mode !== "100644" && `It is ${MODES[mode]}.`,
    binary && "Git takes it for binary, so its content is not shown.",
    !binary &&
      !lines.length &&
      ((old_mode && new_mode) || status === "renamed" ? "Its content is the same." : "It is empty."),
    crlf && "These lines end in CRLF.",
  ].filter(Boolean);
}

function fileView(file, notes) {
  const comments = notes?.on(file.path) ?? [];
  // A comment from before a reload may be on a line that is not shown yet.
  for (const comment of comments) file.shown = Math.max(file.shown, 1 + placeOf(comment, file));

  return kept(file, "whole", [file.shown, comments], () => {
    const blocks = [];
    for (let first = 0; first < file.shown; first += LINES_OF_A_BLOCK) blocks.push(block(file, first, comments, notes));
    const left = file.lines.length - file.shown;
    const onclick = () => redraw((file.shown += fitting(file.lines.slice(file.shown), LINES_AT_ONCE)[0]));
    const said = remarks(file);
    return h(
      "article.file",
      { key: `${file.status} ${file.path}`, "aria-label": file.path, tabindex: -1 },
      h("header.row", title(file)),
      said.length > 0 && h("p.muted.small", said.join(" ")),
      blocks,
      left > 0 && h("footer", h("button.quiet", { onclick }, `Show more (${plural(left, "line")} left)`)),
    );
  });
}

function block(file, first, comments, notes) {
  const lines = file.lines.slice(first, Math.min(first + LINES_OF_A_BLOCK, file.shown));
  const own = comments.filter((comment) => lines.some((line) => isOn(comment, line)));

  function row(line) {
    const takesComment = notes && line.side;
    const gutter = {
      "data-before": line.before,
      "data-after": line.after,
      ...(takesComment && {
        role: "button",
        "aria-label": `Comment on ${line.side === "old" ? "removed " : ""}line ${line.number}`,
        onclick: () => notes.open(file.path, line),
      }),
    };
    const props = { class: LINE_KINDS[line.mark], tabindex: takesComment ? -1 : null };
    return [
      h(".line", props, h("span.gutter", gutter), h("code.exact", line.mark, revealed(line.code))),
      own.filter((comment) => isOn(comment, line)).map((comment) => notes.box(comment)),
    ];
  }

  const props = { key: first, style: `--lines: ${lines.length}` };
  return kept(file, first, [lines.length, own], () => h(".block", props, lines.map(row)));
}

// Moving through the diff that the document shows

function goTo(file) {
  file.focus({ preventScroll: true });
  file.scrollIntoView();
}

/** Goes to the next file, or with -1 to the one before. */
export function stepFile(step) {
  const files = [...document.querySelectorAll(".file")];
  const place = files.indexOf(document.activeElement.closest(".file"));
  const file = place < 0 ? files[0] : files[place + step];
  if (file) goTo(file);
}

/** Goes to the next line, or with -1 to the one before. It is false, and does nothing, outside a file. */
export function stepLine(step) {
  const from = document.activeElement;
  if (!from.closest(".file")) return false;
  const lines = [...document.querySelectorAll(".line[tabindex]")];
  const is = (position) => (line) => from.compareDocumentPosition(line) & position;
  const line =
    step > 0 ? lines.find(is(Node.DOCUMENT_POSITION_FOLLOWING)) : lines.findLast(is(Node.DOCUMENT_POSITION_PRECEDING));
  line?.focus({ preventScroll: true });
  line?.scrollIntoView({ block: "nearest" });
}

/** Opens a comment on the line that has the focus, or on the first changed line of the file that has it. */
export function commentHere() {
  const from = document.activeElement;
  const line = from.closest(".line") ?? from.closest(".file")?.querySelector(".line:is(.good, .bad)");
  line?.querySelector(".gutter").click();
}
