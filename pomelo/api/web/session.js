/* One session: its terminal beside its turns, and the buttons that drive it. */

import { action, button } from "./actions.js";
import { call } from "./api.js";
import { causeOfDeath, isNodeDown } from "./deaths.js";
import { h, redraw } from "./dom.js";
import { page } from "./format.js";
import { flowerLink } from "./links.js";
import { live } from "./live.js";
import { needsOf } from "./needs.js";
import { resource } from "./resource.js";
import { stateBadge, stopButton } from "./sessions.js";
import { Terminal } from "./terminal.js";
import { screenText } from "./texts.js";
import { turnList } from "./turns.js";
import { heading, section, usage } from "./widgets.js";

const SOFT_KEYS = [
  ["Esc", { key: "Escape" }],
  ["Tab", { key: "Tab" }],
  ["↑", { key: "ArrowUp" }],
  ["↓", { key: "ArrowDown" }],
  ["Ctrl-C", { key: "c", ctrlKey: true }],
  ["Enter", { key: "Enter" }],
];

export function sessionPage({ project, handle }) {
  const target = { project, handle };
  // The feed leaves out a session's queued texts and last screen, and all of a session that ended long ago.
  const stored = resource(() => call("app/session", target), 50);
  const current = () => live.sessions.get(stored.data?.key) ?? stored.data;
  let terminal, turns, conversation, droppedTimer;
  let wantsKeys = false; // the person has asked to take over, and the page does not show it yet

  function dropped() {
    clearTimeout(droppedTimer);
    droppedTimer = setTimeout(() => redraw((droppedTimer = null)), 1500);
    redraw();
  }

  function keepUp(session) {
    if (session.session_id !== conversation) [conversation, turns] = [session.session_id, turnList(target, current)];
    if (session.alive) {
      terminal ??= new Terminal(target, dropped);
      terminal.allowKeys(session.lease === "person");
      // The keys go to the terminal from the frame that says so, which can come before the call's answer or after it.
      if (wantsKeys && terminal.driving) {
        wantsKeys = false;
        queueMicrotask(() => terminal.drive()); // once it is in the document
      }
    } else {
      terminal = terminal?.close();
    }
  }

  function takeOver(label, options) {
    async function work() {
      wantsKeys = true;
      try {
        await call("agent/takeover", target);
      } catch (error) {
        wantsKeys = false;
        throw error;
      }
    }
    return action(label, `take over ${project} ${handle}`, work, { kind: "primary", ...options });
  }

  function banner(session) {
    const props = { role: "status", class: `${terminal.driving ? "good" : "wait"} ${droppedTimer ? "dropped" : ""}` };
    const driver = session.driving_role ? `the agent ${session.driving_role}` : "an orchestrator";
    const [text, remark, control] = terminal.driving
      ? [
          "You drive this session",
          "Ctrl-] leaves the terminal.",
          session.drivable && button("Release", "agent/release", target),
        ]
      : [`Watching - ${driver} drives this session`, droppedTimer && "Your keys are dropped.", takeOver("Take over")];
    const aside = terminal.connected ? remark : "Connecting…";
    return h(".notice.row", props, h("p.grow", h("span.strong", text), " ", h("span.muted.small", aside)), control);
  }

  function ended(session) {
    const { last_screen: lastScreen, workspace_deleted: deleted } = stored.data;
    const advice = deleted
      ? "Its workspace has been deleted. Reopening checks its branch out again and goes on with the conversation."
      : "Reopening goes on with the conversation, and you drive it.";
    return h(
      ".body.ended",
      h("h2", "This session has ended"),
      session.cause !== "killed" && causeOfDeath(session),
      h(".row", takeOver("Reopen", { idle: isNodeDown(session) }), h("p.grow.muted", advice)),
      lastScreen && section("Last screen", screenText(lastScreen)),
    );
  }

  function screen(session) {
    if (!session.alive) return ended(session);
    const keepFocus = (event) => event.preventDefault();
    const softKey = ([label, key]) =>
      h("button", { onmousedown: keepFocus, onclick: () => terminal.press(key) }, label);
    return [banner(session), terminal.element, terminal.driving && h(".keys", { key: "keys" }, SOFT_KEYS.map(softKey))];
  }

  function view(session) {
    keepUp(session);
    const workspace = h("a.link", { href: page("workspace", { project, name: session.workspace }) }, session.workspace);
    const queued = session.queued > 0 && h("span.strong", `${session.queued} queued`);
    const interrupting = { ...target, as_person: session.lease === "person" };
    return [
      heading(
        [session.handle, stateBadge(session)],
        [project, workspace, `on ${session.node}`, `turn ${session.turn}`, queued, [usage(session.usage), " tokens"]],
        flowerLink(session.handle),
        session.alive &&
          session.drivable &&
          button("Interrupt", "agent/interrupt", interrupting, { idle: !session.running }),
        session.alive && stopButton(session),
      ),
      h(
        ".panes",
        h("section.card.console", { "aria-label": "Live terminal" }, screen(session)),
        h(
          ".side",
          needsOf(session).map((need) => need.view()),
          turns.view(session.queued ? stored.data.queue : []),
        ),
      ),
    ];
  }

  function heard({ all, beat, sessions }) {
    const session = current();
    const changed = all || sessions.some(({ key }) => key === session?.key);
    const hasDetail = !session?.alive || session.queued > 0;
    if (all || ((changed || beat) && hasDetail)) stored.reload();
    // A running turn also grows between events.
    if (changed || (beat && session?.running)) turns?.reload();
  }

  return {
    title: live.projects.length > 1 ? `${handle} · ${project}` : handle,
    kind: "session",
    view: () => stored.show(() => view(current())),
    heard,
    lost: () => terminal?.reconnect(),
    leave: () => terminal?.close(),
  };
}
