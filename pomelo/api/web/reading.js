/* One ticket as a person judges it: its agent's summary and its diff, with Land, Revise and Retry. */

import { changes } from "./changes.js";
import { noChanges, ticketDetail } from "./detail.js";
import { h } from "./dom.js";
import { revision, unsent } from "./revision.js";
import { budgetRaise, ticketBadge, ticketButtons } from "./ticket.js";
import { section } from "./widgets.js";

export function focusRevision() {
  document.querySelector("textarea.whole")?.focus();
}

/** `queue` is the batch's `landing`. */
export function reading(project, batch, id, queue) {
  const detail = ticketDetail(batch, id);
  const comments = revision(project, batch, id);
  const diff = changes(batch, id, comments.notes);

  function buttons(ticket, status) {
    const waiting = unsent(project, id);
    return [
      queue.canLand(ticket) && queue.landButton("Land", project, [ticket], { kind: "primary", shortcut: "l" }),
      h("button", { key: "revise", onclick: focusRevision }, waiting ? `Revise (${waiting})` : "Revise"),
      ticketButtons([ticket], project, batch, { ...detail.retry(ticket, status), shortcut: "t" }),
    ];
  }

  function view(ticket, status) {
    return h(
      "section.card.detail.reading",
      { key: id, tabindex: -1, "aria-label": "Ticket" },
      h("header", h("h2.clip", id, " ", h("span.muted", ticket.title)), ticketBadge(ticket), buttons(ticket, status)),
      h(
        ".body",
        detail.standing(ticket, project),
        detail.texts(ticket),
        section("Diff", diff.view(noChanges(ticket))),
        comments.form(ticket, diff, budgetRaise(status)),
      ),
    );
  }

  return { id, view, reload: () => [detail, diff].forEach((part) => part.reload()) };
}
