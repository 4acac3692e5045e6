/* One ticket in full: why it stands as it does, what frees it, its summary, its check's output and its diff. */

import { call } from "./api.js";
import { changes } from "./changes.js";
import { h } from "./dom.js";
import { cost, count, dollars, page, plural, tokens } from "./format.js";
import { here } from "./listing.js";
import { live } from "./live.js";
import { needsOf } from "./needs.js";
import { resource } from "./resource.js";
import { output } from "./texts.js";
import { budgetRaise, isOpen, ticketBadge, ticketButtons } from "./ticket.js";
import { code, folds, notice, section, withCode } from "./widgets.js";

export const noChanges = (ticket) => (isOpen(ticket) ? "No changes so far." : "No changes.");

/** The parts that every page has which shows a ticket in full. */
export function ticketDetail(batch, id) {
  const fold = folds();
  const detail = resource(() => call("fleet/show", { batch, tickets: [id] }), 250);
  const known = (ticket) => (detail.data?.ticket.state === ticket.state ? detail.data : null);

  /** The options of its Retry. */
  function retry(ticket, status) {
    const { can_retry = false, starts_over } = known(ticket) ?? {};
    return { canRetry: can_retry, startsOver: starts_over, raise: isOpen(ticket) ? {} : budgetRaise(status) };
  }

  function standing(ticket, project) {
    const spent = `${count(tokens(ticket.usage))}${ticket.max_tokens ? ` of ${count(ticket.max_tokens)}` : ""} tokens`;
    const facts = [`Branch ${ticket.workspace}`, `${plural(ticket.attempts, "attempt")} used`, spent];
    if (tokens(ticket.usage)) facts.push(`cost ${cost(ticket)}`);
    if (ticket.max_cost) facts.push(`limit ${dollars(ticket.max_cost)}`);
    if (ticket.revisions) facts.push(plural(ticket.revisions, "revision"));
    if (ticket.lost_turns) facts.push(`${plural(ticket.lost_turns, "turn")} lost with a node and sent again`);
    const location = known(ticket)?.location;
    const isItsOwn = (session) => session.project === project && session.workspace === ticket.workspace;
    const needs = isOpen(ticket) ? [...live.sessions.values()].filter(isItsOwn).flatMap(needsOf) : [];
    return [
      h("p.muted.prose", facts.join(" · ")),
      ticket.reason && notice({ failed: "bad", blocked: "wait" }[ticket.state] ?? "plain", ticket.reason),
      location && h("p.prose", withCode(location)),
      ticket.fix && section("Fix", code(ticket.fix)),
      needs.map((need) => need.view()),
    ];
  }

  function texts({ summary }) {
    return [
      summary && section("Summary", h("p.prose", summary)),
      detail.show(({ prompt, check, output: printed, review }) => [
        fold("prompt", ["Prompt ", h("span.muted", prompt.slice(0, 200))], () => h("p.prose", prompt)),
        (check || printed) && section("Check", check && code(`$ ${check}`), printed && output(printed, fold, "output")),
        review && section("Review", h("p.prose", review)),
      ]),
    ];
  }

  return { retry, standing, texts, reload: detail.reload };
}

/** A ticket beside its batch's list. */
export function ticketPanel(batch, id) {
  const [detail, diff] = [ticketDetail(batch, id), changes(batch, id)];

  function view(ticket, status) {
    const { project } = status;
    const links = [
      h("a.link.small", { href: page("morning", { batch, ticket: id }) }, "Land or revise"),
      h("a.link.small", { href: here({ ticket: null }) }, "Close"),
    ];
    return h(
      "section.card.detail",
      { key: id, tabindex: -1, "aria-label": "Ticket" },
      h("header", h("h2", id, " ", h("span.muted", ticket.title)), ticketBadge(ticket), links),
      h(
        ".body",
        detail.standing(ticket, project),
        h(".row", ticketButtons([ticket], project, batch, detail.retry(ticket, status))),
        detail.texts(ticket),
        section("Diff", diff.view(noChanges(ticket))),
      ),
    );
  }

  return { view, reload: () => [detail, diff].forEach((part) => part.reload()) };
}
