/* What needs a person: approvals, questions, trust, blocked tickets and deaths. */

import { button } from "./actions.js";
import { requestNeeds } from "./approvals.js";
import { needCard, sessionCard } from "./cards.js";
import { deathNeeds } from "./deaths.js";
import { h } from "./dom.js";
import { count, page } from "./format.js";
import { live } from "./live.js";
import { stopButton } from "./sessions.js";
import { ticketButtons } from "./ticket.js";
import { code, grouped } from "./widgets.js";

const TICKETS_NAMED = 20;
const obstacle = ({ batch, reason, fix }) => `${batch} ${fix ?? reason}`;
const oldestFirst = (a, b) => a.since - b.since;

/** Oldest first, so that a new one does not move a button from under the pointer. Each has a `view`. */
export function allNeeds() {
  const sessions = [...live.sessions.values()];
  // A ticket that waits for its session's card needs no card of its own.
  const asking = sessions.filter((session) => session.requests.length > 0 || session.state === "needs_trust");
  const asked = new Set(asking.map(({ project, workspace }) => `${project}:${workspace}`));
  const tickets = live.blocked.filter(({ project, workspace }) => !asked.has(`${project}:${workspace}`));
  const alike = grouped(tickets, obstacle);
  return [
    ...sessions.flatMap(needsOf).sort(oldestFirst),
    ...alike.map((group) => ({ view: () => blocked(group) })),
    ...deathNeeds(),
  ];
}

export function needsOf(session) {
  const needs = requestNeeds(session);
  if (session.state === "needs_trust") needs.push({ since: session.at, view: () => trust(session) });
  return needs.sort(oldestFirst);
}

function trust(session) {
  const { project, workspace, role } = session;
  return sessionCard(
    session,
    { key: "trust", what: "asks whether you trust its folder" },
    h("p.muted", "The agent will be able to read, edit and run the files in ", h("code", session.folder)),
    h(
      ".row",
      button("Trust", "agent/start", { project, workspace, role, trust: true }, { kind: "primary" }),
      stopButton(session),
    ),
  );
}

/** One ticket, or several of a batch that one command frees. */
function blocked(tickets) {
  const [{ project, batch, id, title, reason, fix }] = tickets;
  const link = (ticket) => h("a.strong.clip", { href: page("fleet", { batch, ticket: ticket.id }) }, ticket.id);
  const several = tickets.length > 1;
  const label = several ? `${count(tickets.length)} tickets are blocked` : `${id} is blocked`;
  const headline = several
    ? h("a.strong", { href: page("fleet", { batch, state: "blocked" }) }, label)
    : ["The ticket ", link({ id }), " is blocked ", h("span.muted", title)];
  return needCard(
    { key: several ? obstacle(tickets[0]) : `${project} ${id}`, tone: "wait", label, title: headline, origin: project },
    several && h(".row.chips", tickets.slice(0, TICKETS_NAMED).map(link), tickets.length > TICKETS_NAMED && "…"),
    h("p.prose", reason),
    fix && code(fix),
    h(".row", ticketButtons(tickets, project, batch)),
  );
}
