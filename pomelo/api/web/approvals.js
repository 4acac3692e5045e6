/* The cards of a session's requests: approvals, questions, and answers that the agent has yet to hear of. */

import { act, action, button } from "./actions.js";
import { call } from "./api.js";
import { sessionCard, target } from "./cards.js";
import { h, redraw } from "./dom.js";
import { live } from "./live.js";
import { previewOf } from "./previews.js";
import { exact } from "./texts.js";

// The requests that take answers, and what their cards say.
const QUESTIONS = new Map([
  ["AskUserQuestion", "has a question"],
  ["Elicitation", "has a question from an MCP server"],
  ["Dialog", "waits at a dialog"],
]);

// A policy's request has already failed the call, so the agent hears an answer only if it is told or tries again.
const untold = new Map(); // the answers that were given on this page, by the request's id

/** Each has `since` and a `view`. */
export function requestNeeds(session) {
  const isOpen = ({ request }) => session.requests.some(({ id }) => id === request.id);
  // An answer for always is never used up, so only a later turn shows that the agent has gone on.
  const isPast = ({ always, turn }) => always && session.turn > turn;
  const waiting = session.requests.map((request) => {
    const isQuestion = QUESTIONS.has(request.tool_name) && request.kind === "agent";
    return { since: request.since_ms, view: () => (isQuestion ? question : approval)(session, request) };
  });
  const answered = session.grants
    .map((id) => untold.get(id))
    .filter((one) => one && session.alive && !isOpen(one) && !isPast(one))
    .map((one) => ({ since: one.request.since_ms, view: () => offerToTell(session, one) }));
  return [...waiting, ...answered];
}

async function answer(session, request, fields) {
  // A fleet tells its own agents.
  if (request.kind === "policy" && !session.ticket) untold.set(request.id, { request, turn: session.turn, ...fields });
  try {
    await call("agent/answer", { ...target(session), request: request.id, as_person: true, ...fields });
  } catch (error) {
    untold.delete(request.id);
    throw error;
  }
}

function approval(session, request) {
  const preview = previewOf(session, request);

  function allow(label, fields, options) {
    async function work() {
      await preview.verify();
      await answer(session, request, fields);
    }
    return action(label, request.id, work, { idle: !preview.ready(), ...options });
  }

  const deny = (form) => answer(session, request, { deny: true, reason: form.elements.reason.value || null });

  function onsubmit(event) {
    event.preventDefault();
    act(request.id, () => deny(event.target));
  }

  const reason = { name: "reason", "aria-label": "Reason to deny", placeholder: "Reason to deny (optional)" };
  return sessionCard(
    session,
    { key: request.id, what: `wants to use ${request.tool_name}`, since: request.since_ms },
    request.reason && h("p.muted.prose", `Policy: ${request.reason}`),
    preview.view(),
    request.kind === "policy" && h("p.muted.small", "The call was held back. An approval lets its retry through."),
    h(
      "form.row",
      { onsubmit },
      allow("Allow once", {}, { kind: "primary" }),
      allow("Always", { always: true }, { title: "This exact call, in this session" }),
      action("Deny", request.id, (pressed) => deny(pressed.form), { kind: "danger" }),
      h("input", { type: "text", autocomplete: "off", enterkeyhint: "send", ...reason }),
    ),
  );
}

function offerToTell(session, { request, deny, reason }) {
  const text = deny
    ? `The request ${request.id} was denied${reason ? `: ${reason}` : ""}. Go on without that call.`
    : `The request ${request.id} was approved. Make exactly the same call again, and go on.`;
  const queued = { queue: true, detach: true, take: session.lease === "agent" };
  const body = { ...target(session), text, ...(session.lease === "person" ? { as_person: true } : queued) };
  const sure = session.driving_role && `The agent ${session.driving_role} drives ${session.handle}. Take the session from it?`;
  const done = () => redraw(untold.delete(request.id));
  const what = `${deny ? "may not" : "may now"} make this ${request.tool_name} call, but does not know it`;
  return sessionCard(
    session,
    { key: `told ${request.id}`, tone: "busy", what, since: request.since_ms },
    exact(request.summary),
    h("p.muted", "Nothing happens until the agent is told, or makes the call again by itself."),
    h(
      ".row",
      button("Tell the agent", "agent/send", body, { kind: "primary", sure, done }),
      h("button", { onclick: done }, "Dismiss"),
    ),
  );
}

function question(session, request) {
  const { questions, server, message, url, screen } = request.tool_input;
  const takesOwnAnswers = request.tool_name === "AskUserQuestion";
  const hasOptionalFields = request.tool_name === "Elicitation"; // the API names one that is required

  function onsubmit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    const given = (place) => form.getAll(`q${place}`).filter((text) => text.trim());
    const answers = questions.map((_, place) => given(place).join(", "));
    if (hasOptionalFields || answers.every(Boolean)) act(request.id, () => answer(session, request, { answers }));
    else event.target.querySelector(`[name=q${answers.indexOf("")}]`).focus();
  }

  const send = h("button.primary", { disabled: !live.connected }, questions.length ? "Answer" : "Accept");
  const deny = action("Deny", request.id, () => answer(session, request, { deny: true }), { kind: "danger" });
  const fields = questions.map((one, place) => questionFields(one, place, takesOwnAnswers || !one.options?.length));
  return sessionCard(
    session,
    { key: request.id, what: QUESTIONS.get(request.tool_name), since: request.since_ms },
    message && h("p.prose", h("b", server), ": ", message),
    url && exact(url),
    screen && exact(screen),
    h("form.stack", { onsubmit }, fields, h(".row", send, deny)),
  );
}

function questionFields({ question, options = [], multiSelect }, place, takesText) {
  const name = `q${place}`;

  /** A single choice has one answer: the option or the text that was given last. */
  function keepOne(event) {
    for (const other of event.currentTarget.elements) {
      if (other === event.target) continue;
      if (other.type === "radio") other.checked = false;
      else other.value = "";
    }
  }

  const choice = ({ label, description, preview }) => [
    h(
      "label",
      h("input", { type: multiSelect ? "checkbox" : "radio", name, value: label }),
      h("span", label, " ", h("span.muted", description)),
    ),
    preview && exact(preview),
  ];
  const own = h("input", { type: "text", name, "aria-label": "Own answer", placeholder: "Your own answer" });
  const props = { oninput: multiSelect ? null : keepOne };
  return h("fieldset", props, h("legend.prose", question), options.map(choice), takesText && own);
}
