/* Sessions in a table, and what several pages say about one. */

import { button } from "./actions.js";
import { target } from "./cards.js";
import { isNodeDown } from "./deaths.js";
import { h } from "./dom.js";
import { duration, ending, page, plural } from "./format.js";
import { live, now } from "./live.js";
import { badge, table, usage } from "./widgets.js";

const STALE_MS = 15 * 60 * 1000;

/** The state that gives its colour, and its text if that is more than the state. */
function shownState(session) {
  if (!session.alive) return ending(session.cause);
  if (isNodeDown(session)) return ["down", "node down"];
  const stale = session.running && !session.requests.length && now() - session.at > STALE_MS;
  return [stale ? "stale" : session.state];
}

const driver = (session) => (session.driving_role ? `agent ${session.driving_role}` : session.lease);
export const stateBadge = (session) => badge(...shownState(session));

/** It asks first if a turn would be cut off, queued turns dropped, or a ticket's work ended. */
export function stopButton(session) {
  const losses = [
    session.running && "Its turn is cut off.",
    session.queued > 0 && `${plural(session.queued, "queued turn")} will be dropped.`,
    session.ticket && "It works on a ticket.",
  ].filter(Boolean);
  const sure = losses.length > 0 && `Stop ${session.handle}? ${losses.join(" ")}`;
  return button("Stop", "agent/stop", target(session), { kind: "danger", sure });
}

/** Whether its row holds every word of `text`, which is in lower case. */
export function matches(session, text) {
  const row = [session.handle, session.project, shownState(session), driver(session), session.node].join();
  return text.split(" ").every((word) => row.toLowerCase().includes(word));
}

/** Those that wait come first and the dead last. Within that the order is by name, so rows stay where they are. */
export function inOrder(sessions) {
  const waits = (session) => session.requests.length > 0 || session.state === "needs_trust";
  const rank = (session) => (!session.alive ? 2 : waits(session) ? 0 : 1);
  return sessions.sort((a, b) => rank(a) - rank(b) || (a.alive ? (a.key < b.key ? -1 : 1) : b.at - a.at));
}

export function sessionTable(sessions) {
  const name = (session) => [
    h("a", { href: page("session", target(session)) }, `${session.workspace}/`, h("span.strong", session.role)),
    live.projects.length > 1 && h("p.muted.small", session.project),
  ];
  const columns = [
    ["Session", name, "main"],
    ["State", (session) => [stateBadge(session), session.queued > 0 && h("p.muted.small", `${session.queued} queued`)]],
    ["Driver", driver, "wide muted clip"],
    ["Node", ({ node }) => h("span", { title: node }, node), "wide muted clip"],
    ["Turn", (session) => session.turn, "number wide"],
    ["Age", (session) => h("span", { title: "Since its last event" }, duration(now() - session.at)), "number muted"],
    ["Tokens", (session) => usage(session.usage), "number wide"],
  ];
  return table(columns, sessions, ({ key }) => ({ key }));
}
