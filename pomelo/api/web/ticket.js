/* How a ticket stands, and the buttons that free or end it. */

import { button, tell } from "./actions.js";
import { h } from "./dom.js";
import { count, dollars, page, plural } from "./format.js";
import { live } from "./live.js";
import { badge } from "./widgets.js";

const OPEN = ["queued", "running", "blocked"];

export const isOpen = (ticket) => OPEN.includes(ticket.state);
/** A plain retry frees none of these blocked tickets: each has a button or a fix of its own. */
export const needsMore = (ticket) => ["approval", "trust", "conflict", "environment"].includes(ticket.blocked_on);
export const matchesTicket = ({ id, title = "", workspace }, text) =>
  `${id} ${title} ${workspace}`.toLowerCase().includes(text);

export function ticketBadge({ state, step, landed }) {
  if (landed) return badge("landed");
  if (step === "land") return badge(state, "landing");
  return badge(state, step && step !== "turn" ? `${state} ${step}` : state);
}

/** If a batch's budget is spent: what a call adds to its `body` so that tickets go on, and the `question` about that. */
export function budgetRaise({ budget, tokens, budget_usd, cost_usd, priced_usd }) {
  const raise = (to, shown) => ({
    body: { budget: to },
    question: `The budget is spent, and will be raised to ${shown}.`,
  });
  if (budget && tokens >= budget) return raise(2 * tokens, `${count(2 * tokens)} tokens`);
  const spent = cost_usd ?? priced_usd ?? 0;
  const doubled = Math.ceil(200 * spent) / 100;
  return budget_usd && spent >= budget_usd ? raise(`$${doubled.toFixed(2)}`, dollars(doubled)) : {};
}

/** For one ticket, or several that stand alike. `batch` is one that lists them. A Retry with a `shortcut` always asks,
    and so does one with a `raise`, which is a `budgetRaise`. */
export function ticketButtons(tickets, project, batch, { canRetry = true, startsOver, raise = {}, shortcut } = {}) {
  const [ticket] = tickets;
  const body = { batch, tickets: tickets.map(({ id }) => id), limit: 0 };
  const several = tickets.length > 1;
  const all = several ? " all" : "";
  const named = several ? plural(tickets.length, "ticket") : `the ticket ${ticket.id}`;
  const target = { project, handle: ticket.handle };
  const isItsSession = (session) => session.alive && session.project === project && session.handle === ticket.handle;
  const takenOver = isOpen(ticket) && [...live.sessions.values()].find(isItsSession)?.lease === "person";
  const dropsWork = startsOver && ticket.files_changed > 0;
  const question = dropsWork
    ? `Start ${named} over? It gets a new conversation, and begins without the work of its earlier attempts.`
    : `Try ${named} again?`;
  const sure = (dropsWork || several || shortcut || raise.question) && [question, raise.question].join(" ").trim();
  const done = ({ notices }) => tell(notices);
  return [
    ticket.blocked_on === "trust" && button("Trust", "fleet/retry", { ...body, trust: true }, { kind: "primary" }),
    takenOver && button("Release", "agent/release", target),
    canRetry &&
      !takenOver &&
      !needsMore(ticket) &&
      button(`Retry${all}`, "fleet/retry", { ...body, ...raise.body }, { sure, shortcut, done }),
    isOpen(ticket) && button(`Cancel${all}`, "fleet/cancel", body, { kind: "danger", sure: `Cancel ${named}?` }),
    !several && ticket.handle && h("a.button", { href: page("session", target) }, "Session"),
  ];
}
