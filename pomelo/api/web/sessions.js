/* Sessions in a table. */

import { h } from "./dom.js";
import { duration, page, words } from "./format.js";
import { live, now } from "./live.js";
import { target } from "./needs.js";
import { badge, table, usage } from "./widgets.js";

const STALE_MS = 15 * 60 * 1000;

export function stateBadge(session) {
  if (!session.alive)
    return session.cause === "killed" ? badge("stopped") : badge("died", `died: ${words(session.cause)}`);
  if (live.nodes.some((node) => node.name === session.node && !node.alive)) return badge("down", "node down");
  const stale = session.running && !session.requests.length && now() - session.at > STALE_MS;
  return stale ? badge("stale") : badge(session.state);
}

/** Those that wait come first and the dead last. Within that the order is by name, so rows stay where they are. */
export function inOrder(sessions) {
  const rank = (session) => (!session.alive ? 2 : session.requests.length || session.state === "needs_trust" ? 0 : 1);
  return sessions.sort((a, b) => rank(a) - rank(b) || (a.alive ? (a.key < b.key ? -1 : 1) : b.at - a.at));
}

export function sessionTable(sessions) {
  const mixed = sessions.some((session) => session.project !== sessions[0].project);
  const name = (session) => [
    h("a", { href: page("session", target(session)) }, `${session.workspace}/`, h("span.strong", session.role)),
    mixed && h("span.muted.small", " ", session.project),
  ];
  const columns = [
    ["Session", name, "main"],
    ["State", stateBadge],
    ["Driver", (session) => (session.driver ? `agent ${session.driver}` : session.lease), "wide muted"],
    ["Node", (session) => session.node, "wide muted"],
    ["Turn", (session) => session.turn, "number"],
    ["Age", (session) => h("span", { title: "Since its last event" }, duration(now() - session.at)), "number muted"],
    ["Tokens", (session) => usage(session.usage), "number wide"],
  ];
  return table(columns, sessions, ({ key }) => ({ key }));
}
