/* One ticket: why it stands as it does, what frees it, its check's output and its diff. */

import { button } from "./actions.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { count, page, plural, tokens } from "./format.js";
import { resource } from "./resource.js";
import { live } from "./live.js";
import { here } from "./listing.js";
import { diff, output } from "./texts.js";
import { badge, code, folds, notice, pager, section, withCode } from "./widgets.js";

const OPEN = ["queued", "running", "blocked"];

export const isOpen = (ticket) => OPEN.includes(ticket.state);
/** A plain retry frees none of these blocked tickets: each has a button or a fix of its own. */
export const needsMore = (ticket) => ["approval", "trust", "conflict", "environment"].includes(ticket.blocked_on);
export const ticketBadge = ({ state, step }) => badge(state, step && step !== "turn" ? `${state} ${step}` : state);

/** For one ticket, or several that stand alike. `batch` is one that lists them. */
export function ticketButtons(tickets, project, batch, canRetry = true) {
  const [ticket] = tickets;
  const body = { batch, tickets: tickets.map(({ id }) => id), limit: 0 };
  const several = tickets.length > 1;
  const all = several ? " all" : "";
  const named = several ? plural(tickets.length, "ticket") : `the ticket ${ticket.id}`;
  const target = { project, handle: ticket.handle };
  const isItsSession = (session) => session.alive && session.project === project && session.handle === ticket.handle;
  const takenOver = isOpen(ticket) && [...live.sessions.values()].find(isItsSession)?.lease === "person";
  const startsOver = !isOpen(ticket) && ticket.files_changed > 0;
  const sure = several
    ? `Try ${named} again?`
    : startsOver &&
      `Start ${named} over? It gets a new conversation, and begins without the work of its earlier attempts.`;
  return [
    ticket.blocked_on === "trust" && button("Trust", "fleet/retry", { ...body, trust: true }, { kind: "primary" }),
    takenOver && button("Release", "agent/release", target),
    canRetry && !takenOver && !needsMore(ticket) && button(`Retry${all}`, "fleet/retry", body, { sure }),
    isOpen(ticket) && button(`Cancel${all}`, "fleet/cancel", body, { kind: "danger", sure: `Cancel ${named}?` }),
    !several && ticket.handle && h("a.button", { href: page("session", target) }, "Session"),
  ];
}

export function ticketPanel(batch, id) {
  const [fold, lines] = [folds(), pager(2000)];
  const detail = resource(() => call("fleet/show", { batch, tickets: [id] }), 250);
  const patch = resource(async () => (await call("fleet/diff", { batch, tickets: [id] })).diff, 1000);

  function changed(text, ticket) {
    if (!text) return h("p.muted", isOpen(ticket) ? "No changes so far." : "No changes.");
    const all = text.replace(/\n$/, "").split("\n");
    return [diff(lines.of(all)), lines.more(all)];
  }

  function texts({ prompt, check, output: printed, review }) {
    return [
      fold("prompt", ["Prompt ", h("span.muted", prompt.slice(0, 200))], () => h("p.prose", prompt)),
      (check || printed) && section("Check", check && code(`$ ${check}`), printed && output(printed, fold, "output")),
      review && section("Review", h("p.prose", review)),
    ];
  }

  /** `needs` are its sessions' cards. Once the budget is spent, only the batch's own retry can start it over. */
  function view(ticket, { project, needs, budgetSpent }) {
    const spent = `${count(tokens(ticket.usage))}${ticket.max_tokens ? ` of ${count(ticket.max_tokens)}` : ""} tokens`;
    const known = detail.data?.ticket.state === ticket.state ? detail.data : null;
    const canRetry = Boolean(known?.can_retry) && (isOpen(ticket) || !budgetSpent);
    const facts = [`Branch ${ticket.workspace}`, `${plural(ticket.attempts, "attempt")} used`, spent];
    if (ticket.lost_turns) facts.push(`${plural(ticket.lost_turns, "turn")} lost with a node and sent again`);
    const close = h("a.link.small", { href: here({ ticket: null }) }, "Close");
    return h(
      "section.card.detail",
      { key: id, tabindex: -1, "aria-label": "Ticket" },
      h("header", h("h2", id, " ", h("span.muted", ticket.title)), ticketBadge(ticket), close),
      h(
        ".body",
        h("p.muted.prose", facts.join(" · ")),
        ticket.reason && notice({ failed: "bad", blocked: "wait" }[ticket.state] ?? "plain", ticket.reason),
        known?.location && h("p.prose", withCode(known.location)),
        ticket.fix && section("Fix", code(ticket.fix)),
        needs,
        h(".row", ticketButtons([ticket], project, batch, canRetry)),
        detail.show(texts),
        section(
          "Diff",
          patch.show((text) => changed(text, ticket)),
        ),
      ),
    );
  }

  return { view, reload: () => [detail, patch].forEach((part) => part.reload()) };
}
