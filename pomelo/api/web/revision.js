/* Sending a ticket back to its agent: comments on lines of its diff, and a word on the whole. */

import { action } from "./actions.js";
import { call } from "./api.js";
import { drawNow, h } from "./dom.js";
import { draft } from "./drafts.js";
import { isCtrlEnter } from "./shortcuts.js";
import { pathName, revealed, spelled } from "./texts.js";
import { section } from "./widgets.js";

const MOST_QUOTED = 1000; // characters of a line
const REVISABLE = ["done", "failed", "cancelled"];

const draftOf = (project, id) => draft(`revision ${project} ${id}`, { text: "", comments: [] });
const keyOf = ({ path, side, number, code }) => JSON.stringify([path, side, number, code]);
const written = (comments) => comments.filter(({ text }) => text.trim());
const inOrder = (comments) => comments.toSorted((a, b) => a.path.localeCompare(b.path) || a.number - b.number);

/** How many comments on that ticket have yet to be sent. The word on the whole counts as one. */
export function unsent(project, id) {
  const { text, comments } = draftOf(project, id).read();
  return written([{ text }, ...comments]).length;
}

/** What the agent gets. `isCurrent(comment)` says whether the diff still has that line there. */
function message({ text, comments }, isCurrent) {
  function paragraph(comment) {
    const { path, side, number, code } = comment;
    const name = /^[\w./-]+$/.test(path) ? path : spelled(JSON.stringify(path));
    let place =
      side === "old" ? `${name}, line ${number} of the old version, which you removed` : `${name}, line ${number}`;
    if (!isCurrent(comment)) place += " (the diff has changed there since)";
    const quoted = code.length > MOST_QUOTED ? `${code.slice(0, MOST_QUOTED).toWellFormed()}…` : code;
    return `${place}:\n> ${spelled(quoted)}\n${comment.text.trim()}`;
  }
  return [text.trim(), ...inOrder(written(comments)).map(paragraph)].filter(Boolean).join("\n\n");
}

export function revision(project, batch, id) {
  const kept = draftOf(project, id);
  const find = (comment) => kept.read().comments.find((one) => keyOf(one) === keyOf(comment));
  const others = (comment) => kept.read().comments.filter((one) => keyOf(one) !== keyOf(comment));

  function open(path, { side, number, code }) {
    const comment = { path, side, number, code, text: "" };
    if (!find(comment)) kept.change({ comments: [...written(kept.read().comments), comment] });
    drawNow();
    [...document.querySelectorAll(".comment")].find(({ dataset }) => dataset.on === keyOf(comment))?.firstChild.focus();
  }

  function box(comment) {
    const remove = () => kept.change({ comments: others(comment) });
    const oninput = ({ target }) => kept.change({ comments: [...others(comment), { ...comment, text: target.value }] });
    function onkeydown(event) {
      const { key, target, isComposing } = event;
      if (isComposing || (key !== "Escape" && !isCtrlEnter(event))) return;
      target.parentNode.previousSibling?.focus(); // its line
      if (!target.value.trim()) remove();
    }
    const label = `Your comment on line ${comment.number}`;
    return h(
      ".comment",
      { key: keyOf(comment), "data-on": keyOf(comment) },
      h("textarea", { "aria-label": label, placeholder: label, rows: 2, value: comment.text, oninput, onkeydown }),
      h("button.quiet", { onclick: remove }, "Remove"),
    );
  }

  /** `diff` is the ticket's `changes`. `extra` has a `body` for the call and a question, if a budget has to be raised. */
  function form(ticket, diff, extra) {
    const isCurrent = (comment) => !diff.isLoaded() || diff.has(comment);
    const canSend = REVISABLE.includes(ticket.state);

    async function send() {
      const sent = kept.read();
      const text = message(sent, isCurrent);
      await call("fleet/revise", { batch, tickets: [id], text, request_id: sent.id, ...extra.body });
      kept.forget(sent);
    }

    function onkeydown(event) {
      if (!isCtrlEnter(event)) return;
      drawNow();
      const pressed = event.target.closest("section").querySelector("button.primary");
      if (pressed.disabled) return;
      event.target.blur();
      pressed.click();
    }

    // A comment whose line has gone has no place in the diff, so it is edited here.
    const listed = (comment) => {
      return h(
        "li",
        { key: keyOf(comment) },
        h(
          "p.small",
          pathName(comment.path),
          `, line ${comment.number}`,
          !isCurrent(comment) && h("span.tone.wait", " The diff has changed there since."),
        ),
        h("code.exact.clip.muted", revealed(comment.code.slice(0, MOST_QUOTED))),
        isCurrent(comment) ? h("p.prose", comment.text) : box(comment),
      );
    };
    const shown = inOrder(kept.read().comments.filter((comment) => comment.text.trim() || !isCurrent(comment)));
    const label = "What should the agent change?";
    const options = { kind: "primary", idle: !canSend || !unsent(project, id), sure: extra.question };
    const hint = canSend
      ? "To comment on a line, click its number."
      : `A ticket that is ${ticket.state} cannot be revised. What you write is kept.`;
    return section(
      "Revise",
      shown.length > 0 && h("ul.comments", shown.map(listed)),
      h("textarea.whole", {
        key: "whole",
        "aria-label": label,
        placeholder: label,
        rows: 3,
        onkeydown,
        ...kept.bind("text"),
      }),
      h(".row", action("Send to the agent", `revise ${project} ${id}`, send, options), h("span.muted.small", hint)),
    );
  }

  return { form, notes: { open, box, on: (path) => kept.read().comments.filter((one) => one.path === path) } };
}
