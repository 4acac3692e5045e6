/* One ticket: why it stands as it does, what frees it, its check's output and its diff. */

import { button } from "./actions.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { count, page, plural, tokens } from "./format.js";
import { resource } from "./resource.js";
import { badge, code, diff, folds, notice, pager, section } from "./widgets.js";

const OPEN = ["queued", "running", "blocked"];
const RETRIED = ["blocked", "failed", "skipped", "cancelled"];

export const isOpen = (ticket) => OPEN.includes(ticket.state);
export const canRetry = (ticket) => RETRIED.includes(ticket.state);
export const ticketBadge = ({ state, step }) => badge(state, step && step !== "turn" ? `${state} ${step}` : state);

/** `batch` is one that lists the ticket. */
export function ticketButtons(ticket, project, batch = ticket.batch) {
  const body = { batch, tickets: [ticket.id], limit: 0 };
  return [
    ticket.blocked_on === "trust" && button("Trust", "fleet/retry", { ...body, trust: true }, { kind: "primary" }),
    canRetry(ticket) && button("Retry", "fleet/retry", body),
    isOpen(ticket) &&
      button("Cancel", "fleet/cancel", body, { kind: "danger", sure: `Cancel the ticket ${ticket.id}?` }),
    ticket.handle && h("a.button", { href: page("session", { project, handle: ticket.handle }) }, "Session"),
  ];
}

export function ticketPanel(batch, id) {
  const [fold, lines] = [folds(), pager(2000)];
  const detail = resource(() => call("fleet/show", { batch, tickets: [id] }), 250);
  const patch = resource(async () => (await call("fleet/diff", { batch, tickets: [id] })).diff, 1000);

  function changed(text) {
    const all = text.replace(/\n$/, "").split("\n");
    return text ? [diff(lines.of(all)), lines.more(all)] : h("p.muted", "No changes.");
  }

  function texts({ prompt, check, output, review }) {
    return [
      fold("prompt", ["Prompt ", h("span.muted", prompt.slice(0, 200))], () => h("p.prose", prompt)),
      (check || output) && section("Check", check && code(`$ ${check}`), output && code(output)),
      review && section("Review", h("p.prose", review)),
    ];
  }

  function view(ticket, project, ...above) {
    const spent = `${count(tokens(ticket.usage))}${ticket.max_tokens ? ` of ${count(ticket.max_tokens)}` : ""} tokens`;
    const facts = [`Branch ${ticket.workspace}`, ticket.commit?.slice(0, 8), plural(ticket.attempts, "attempt"), spent];
    if (ticket.lost_turns) facts.push(`${plural(ticket.lost_turns, "turn")} lost with a node and sent again`);
    const close = h("a.link.small", { href: page("fleet", { batch }) }, "Close");
    return h(
      "section.card.detail",
      { key: id, tabindex: -1, "aria-label": "Ticket" },
      h("header", h("h2", id, " ", h("span.muted", ticket.title)), ticketBadge(ticket), close),
      h(
        ".body",
        h("p.muted.prose", facts.filter(Boolean).join(" · ")),
        ticket.reason && notice(ticket.state === "failed" ? "bad" : "wait", ticket.reason),
        above,
        h(".row", ticketButtons(ticket, project, batch)),
        detail.show(texts),
        section("Diff", patch.show(changed)),
      ),
    );
  }

  return { view, reload: () => [detail, patch].forEach((part) => part.reload()) };
}
