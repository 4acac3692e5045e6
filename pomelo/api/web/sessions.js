/* Sessions in a table. */

import { h } from "./dom.js";
import { duration, page, words } from "./format.js";
import { live, now } from "./live.js";
import { target, waits } from "./needs.js";
import { badge, table, usage } from "./widgets.js";

const STALE_MS = 15 * 60 * 1000;

/** The state that gives its colour, and its text if that is more than the state. */
function shownState(session) {
  if (!session.alive) return session.cause === "killed" ? ["stopped"] : ["died", `died: ${words(session.cause)}`];
  if (live.nodes.some((node) => node.name === session.node && !node.alive)) return ["down", "node down"];
  const stale = session.running && !session.requests.length && now() - session.at > STALE_MS;
  return [stale ? "stale" : session.state];
}

const driver = (session) => (session.driver ? `agent ${session.driver}` : session.lease);
export const stateBadge = (session) => badge(...shownState(session));

/** Whether its row holds every word of `text`, which is in lower case. */
export function matches(session, text) {
  const row = [session.handle, session.project, shownState(session), driver(session), session.node].join();
  return text.split(" ").every((word) => row.toLowerCase().includes(word));
}

/** Those that wait come first and the dead last. Within that the order is by name, so rows stay where they are. */
export function inOrder(sessions) {
  const rank = (session) => (!session.alive ? 2 : waits(session) ? 0 : 1);
  return sessions.sort((a, b) => rank(a) - rank(b) || (a.alive ? (a.key < b.key ? -1 : 1) : b.at - a.at));
}

export function sessionTable(sessions) {
  const mixed = sessions.some((session) => session.project !== sessions[0].project);
  const name = (session) => [
    h("a", { href: page("session", target(session)) }, `${session.workspace}/`, h("span.strong", session.role)),
    mixed && h("p.muted.small", session.project),
  ];
  const columns = [
    ["Session", name, "main"],
    ["State", stateBadge],
    ["Driver", driver, "wide muted clip"],
    ["Node", ({ node }) => h("span", { title: node }, node), "wide muted clip"],
    ["Turn", (session) => session.turn, "number wide"],
    ["Age", (session) => h("span", { title: "Since its last event" }, duration(now() - session.at)), "number muted"],
    ["Tokens", (session) => usage(session.usage), "number wide"],
  ];
  return table(columns, sessions, ({ key }) => ({ key }));
}
