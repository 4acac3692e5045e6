/* The cards of sessions that nobody stopped. */

import { action, button } from "./actions.js";
import { call } from "./api.js";
import { needCard, sessionCard, sessionLink } from "./cards.js";
import { h } from "./dom.js";
import { count, duration, plural, sentence, words } from "./format.js";
import { live, now } from "./live.js";
import { grouped } from "./widgets.js";

const STARTS_AT_ONCE = 4;

/** Sessions of one node that died alike share a card. Each has a `view`. */
export function deathNeeds() {
  const dead = live.deaths.map((key) => live.sessions.get(key)).filter((session) => session && !session.alive);
  return grouped(dead, howItDied).map((group) => ({
    view: () => (group.length > 1 ? manyDeaths(group) : death(group[0])),
  }));
}

const howItDied = ({ node, cause, death }) => `${node} ${cause} ${death}`;

export const isNodeDown = (session) => live.nodes.some((node) => node.name === session.node && !node.alive);

// The role of a program that is only hosted for a person is its name.
function resume({ project, workspace, role, drivable }) {
  return call("agent/start", { project, workspace, ...(drivable ? { role } : { agent: role }) });
}

async function resumeAll(sessions) {
  const waiting = [...sessions];
  const failures = [];

  async function resumeInTurn() {
    while (waiting.length) {
      const session = waiting.shift();
      await resume(session).catch((error) => failures.push(`${session.handle}: ${error.message}`));
    }
  }

  await Promise.all(Array.from({ length: STARTS_AT_ONCE }, resumeInTurn));
  if (failures.length) throw new Error(`${plural(failures.length, "session")} did not resume. ${failures[0]}`);
}

function dismissButton(label, sessions) {
  const keys = sessions.map(({ key }) => key);
  const done = () => (live.deaths = live.deaths.filter((key) => !keys.includes(key)));
  return button(label, "app/dismiss", { keys }, { done });
}

/** How a dead session ended, and what resuming it needs. */
export function causeOfDeath(session) {
  const { node, cause, death, driver } = session;
  return [
    death && h("p.prose", sentence(death)),
    cause === "auth_failed" && h("p.muted", "Log ", h("code", driver), ` in on ${node}, then resume.`),
    isNodeDown(session) && h("p.muted", `The node ${node} is down. Resuming needs it to be back.`),
  ];
}

function death(session) {
  return sessionCard(
    session,
    { key: "death", tone: "bad", what: `died: ${words(session.cause)}` },
    causeOfDeath(session),
    h(
      ".row",
      action("Resume", session.key, () => resume(session), { idle: isNodeDown(session) }),
      dismissButton("Dismiss", [session]),
    ),
  );
}

function manyDeaths(sessions) {
  const [newest] = sessions;
  const key = howItDied(newest);
  const label = `${count(sessions.length)} sessions died: ${words(newest.cause)}`;
  const origin = `on ${newest.node} · ${duration(now() - newest.at)} ago`;
  const sure = `Start ${count(sessions.length)} agents on ${newest.node} again?`;
  const chip = (session) =>
    h("span.clip", sessionLink(session), live.projects.length > 1 && h("span.muted", ` ${session.project}`));
  return needCard(
    { key, tone: "bad", label, title: h("span.strong", label), origin },
    causeOfDeath(newest),
    h(
      ".row",
      action("Resume all", key, () => resumeAll(sessions), { sure, idle: isNodeDown(newest) }),
      dismissButton("Dismiss all", sessions),
    ),
    h(".row.chips", sessions.toSorted((a, b) => a.key.localeCompare(b.key, "en", { numeric: true })).map(chip)),
  );
}
