/* What needs a person: approvals, questions, trust, blocked tickets and deaths. */

import { act, button } from "./actions.js";
import { h } from "./dom.js";
import { duration, page, words } from "./format.js";
import { live, now } from "./live.js";
import { ticketButtons } from "./ticket.js";
import { toolInput } from "./tools.js";
import { code } from "./widgets.js";

export const target = ({ project, handle }) => ({ project, handle });
export const waits = (session) => session.requests.length > 0 || session.state === "needs_trust";

/** Oldest first, so that a new one does not move a button from under the pointer. Each has a `view`. */
export function allNeeds() {
  const oldest = (a, b) => a.since - b.since;
  const asking = [...live.sessions.values()].filter(waits);
  const waiting = asking.flatMap(needsOf).sort(oldest);
  // A ticket that waits for one of those needs no card of its own.
  const asked = new Set(asking.map(({ project, workspace }) => `${project}:${workspace}`));
  const tickets = live.blocked.filter(({ project, workspace }) => !asked.has(`${project}:${workspace}`));
  const dead = live.deaths.map((key) => live.sessions.get(key)).filter((session) => session && !session.alive);
  return [
    ...waiting,
    ...tickets.map((ticket) => ({ view: () => blocked(ticket) })),
    ...dead.map((session) => ({ view: () => death(session) })),
  ];
}

export function needsOf(session) {
  const asks = (request) => (request.tool_name === "AskUserQuestion" && request.kind === "agent" ? question : approval);
  const needs = session.requests.map((request) => ({
    since: request.since_ms,
    view: () => asks(request)(session, request),
  }));
  return session.state === "needs_trust" ? [...needs, { since: session.at, view: () => trust(session) }] : needs;
}

function need(session, key, tone, what, since, ...content) {
  const name = h("a.strong", { href: page("session", target(session)) }, session.handle);
  // Two projects can have sessions of the same name.
  const origin = h("span.muted.small", `${session.project} · ${duration(now() - since)} ago`);
  const props = { key: `${session.key} ${key}`, class: tone, "aria-label": `${session.handle} ${what}` };
  return h("article.card.need", props, h(".body", h(".row", h("p.grow", name, " ", what), origin), content));
}

function answer(session, request, label, fields, options) {
  const body = (pressed) => ({ ...answering(session, request), ...fields(pressed.closest("article")) });
  return button(label, "agent/answer", body, { key: request.id, ...options });
}

const answering = (session, request) => ({ ...target(session), request: request.id, as_person: true });

function approval(session, request) {
  const denial = (card) => ({ deny: true, reason: card.querySelector("input").value || null });
  const retried = request.kind === "policy" && "The call was held back. An approval lets its retry through.";
  return need(
    session,
    request.id,
    "wait",
    `wants to use ${request.tool_name}`,
    request.since_ms,
    request.reason && h("p.muted.prose", `Policy: ${request.reason}`),
    toolInput(request.tool_name, request.tool_input, session.folder),
    retried && h("p.muted.small", retried),
    h(
      ".row",
      answer(session, request, "Allow once", () => ({}), { kind: "primary" }),
      answer(session, request, "Always", () => ({ always: true }), { title: "This exact call, in this session" }),
      answer(session, request, "Deny", denial, { kind: "danger" }),
      h("input", { type: "text", "aria-label": "Reason to deny", placeholder: "Reason to deny (optional)" }),
    ),
  );
}

function question(session, request) {
  function unchoose(event) {
    for (const radio of event.target.closest("fieldset").querySelectorAll("[type=radio]")) radio.checked = false;
  }

  const fields = ({ question, options = [], multiSelect }, name) => {
    const choice = ({ label, description }) =>
      h(
        "label",
        h("input", { type: multiSelect ? "checkbox" : "radio", name: `q${name}`, value: label }),
        h("span", label, " ", h("span.muted", description)),
      );
    const own = h("input", {
      type: "text",
      name: `q${name}`,
      "aria-label": "Own answer",
      placeholder: "Your own answer",
      oninput: unchoose,
    });
    return h("fieldset", h("legend.prose", question), options.map(choice), own);
  };

  function onsubmit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    const answers = request.tool_input.questions.map((_, name) => form.getAll(`q${name}`).filter(Boolean).join(", "));
    if (answers.every(Boolean)) act(request.id, "agent/answer", { ...answering(session, request), answers });
    else event.target.querySelector(`[name=q${answers.indexOf("")}]`).focus();
  }

  const send = h("button.primary", { disabled: !live.connected }, "Answer");
  const buttons = h(
    ".row",
    send,
    answer(session, request, "Deny", () => ({ deny: true }), { kind: "danger" }),
  );
  const form = h("form.stack", { onsubmit }, request.tool_input.questions.map(fields), buttons);
  return need(session, request.id, "wait", "has a question", request.since_ms, form);
}

function trust(session) {
  const { project, workspace, role } = session;
  return need(
    session,
    "trust",
    "wait",
    "asks whether you trust its folder",
    session.at,
    h("p.muted", "Claude Code will be able to read, edit and run the files in ", h("code", session.folder)),
    h(
      ".row",
      button("Trust", "agent/start", { project, workspace, role, trust: true }, { kind: "primary" }),
      button("Stop", "agent/stop", target(session)),
    ),
  );
}

function blocked(ticket) {
  const { project, batch, id } = ticket;
  const name = h("a.strong", { href: page("fleet", { batch, ticket: id }) }, id);
  const props = { key: `${project} ${id}`, "aria-label": `${id} is blocked` };
  return h(
    "article.card.need.wait",
    props,
    h(
      ".body",
      h("p", "The ticket ", name, " is blocked ", h("span.muted", ticket.title)),
      h("p.prose", ticket.reason),
      ticket.fix && code(ticket.fix),
      h(".row", ticketButtons(ticket, project)),
    ),
  );
}

function death(session) {
  const { project, workspace, role } = session;
  return need(
    session,
    "death",
    "bad",
    `died: ${words(session.cause)}`,
    session.at,
    session.cause === "auth_failed" && h("p.muted", `Log Claude Code in on ${session.node}, then resume.`),
    h(
      ".row",
      button("Resume", "agent/start", { project, workspace, role }),
      button("Dismiss", "app/dismiss", target(session), {
        done: () => (live.deaths = live.deaths.filter((key) => key !== session.key)),
      }),
    ),
  );
}
