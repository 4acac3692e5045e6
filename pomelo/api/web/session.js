/* One session: its terminal beside its turns, and the buttons that drive it. */

import { button } from "./actions.js";
import { call } from "./api.js";
import { h, redraw } from "./dom.js";
import { page } from "./format.js";
import { flowerLink } from "./links.js";
import { live } from "./live.js";
import { needsOf } from "./needs.js";
import { resource } from "./resource.js";
import { stateBadge } from "./sessions.js";
import { Terminal } from "./terminal.js";
import { turnList } from "./turns.js";
import { empty, heading, usage } from "./widgets.js";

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
  // The feed leaves out sessions that ended long ago.
  const stored = resource(() => call("app/session", target));
  const current = () => live.sessions.get(stored.data?.key) ?? stored.data;
  let terminal, turns, conversation, droppedTimer;

  function dropped() {
    clearTimeout(droppedTimer);
    droppedTimer = setTimeout(() => redraw((droppedTimer = null)), 1500);
    redraw();
  }

  function keepUp(session) {
    if (session.session_id !== conversation) [conversation, turns] = [session.session_id, turnList(target, current)];
    if (session.alive) {
      terminal ??= new Terminal(target, dropped);
      terminal.driving = session.lease === "person";
    } else {
      terminal = terminal?.close();
    }
  }

  const takeOver = (label) =>
    button(label, "agent/takeover", target, { kind: "primary", done: () => terminal?.focus() });

  function banner(session) {
    const props = { role: "status", class: `${terminal.driving ? "good" : "wait"} ${droppedTimer ? "dropped" : ""}` };
    const driver = session.driver ? `the agent ${session.driver}` : "an orchestrator";
    const [text, remark, action] = terminal.driving
      ? [
          "You drive this session",
          "Ctrl-] leaves the terminal.",
          session.drivable && button("Release", "agent/release", target),
        ]
      : [`Watching - ${driver} drives this session`, droppedTimer && "Your keys are dropped.", takeOver("Take over")];
    const aside = terminal.connected ? remark : "Connecting…";
    return h(".notice.row", props, h("p.grow", h("span.strong", text), " ", h("span.muted.small", aside)), action);
  }

  function screen(session) {
    if (!session.alive) {
      const advice = "Reopening goes on with the conversation, and you drive it.";
      return h(".empty", empty("This session has ended", advice), takeOver("Reopen"));
    }
    const keepFocus = (event) => event.preventDefault();
    const softKey = ([label, key]) =>
      h("button", { onmousedown: keepFocus, onclick: () => terminal.press(key) }, label);
    return [banner(session), terminal.element, terminal.driving && h(".keys", { key: "keys" }, SOFT_KEYS.map(softKey))];
  }

  function view(session) {
    keepUp(session);
    const workspace = h("a.link", { href: page("workspace", { project, name: session.workspace }) }, session.workspace);
    const interrupting = { ...target, as_person: session.lease === "person" };
    const sure = session.running && `Stop ${handle} in the middle of its turn?`;
    return [
      heading(
        [session.handle, stateBadge(session)],
        [project, workspace, `on ${session.node}`, `turn ${session.turn}`, [usage(session.usage), " tokens"]],
        flowerLink(session.handle),
        session.alive && button("Interrupt", "agent/interrupt", interrupting, { idle: !session.running }),
        session.alive && button("Stop", "agent/stop", target, { kind: "danger", sure }),
      ),
      h(
        ".panes",
        h("section.card.console", { "aria-label": "Live terminal" }, screen(session)),
        h(
          ".side",
          needsOf(session).map((need) => need.view()),
          turns.view(),
        ),
      ),
    ];
  }

  function heard({ all, sessions }) {
    if (all || stored.error) stored.reload();
    // A running turn also grows between events, so the feed's empty beats count.
    if (all || sessions.some(({ key }) => key === current()?.key) || (current()?.running && !sessions.length))
      turns?.reload();
  }

  return {
    title: handle,
    kind: "session",
    view: () => stored.show(() => view(current())),
    heard,
    lost: () => terminal?.reconnect(),
    leave: () => terminal?.close(),
  };
}
