/* A batch's landing queue as it moves, and the buttons that put tickets into it. */

import { action, tell } from "./actions.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { draft } from "./drafts.js";
import { NEW_BRANCH, branchField, checkbox, field, isNewBranch } from "./fields.js";
import { count, plural } from "./format.js";
import { resource } from "./resource.js";
import { unsent } from "./revision.js";
import { card, code, notice, withCode } from "./widgets.js";

const MOST_NAMED = 12; // tickets of one stage
const DEFAULT_CHECK = "fleet.land_check, else each ticket's own";

const endOf = ({ spans }) => spans?.at(-1).ended_ms ?? 0;

export function landing(batch) {
  const queue = resource(() => call("app/queue", { batch }), 500);
  const branches = resource(() => call("app/branches", { batch }));
  const settings = draft(`landing ${batch}`, { onto: null, check: "", push: false });

  let isChanging = false; // the fields show, although the batch has a queue

  const branchTyped = () => settings.read().onto ?? branches.data?.current ?? "";

  /** What a call states. A batch that has a queue keeps its settings, unless a person changes them. */
  function stated() {
    const settled = queue.data?.landing;
    if (settled && !isChanging) return { onto: settled.onto };
    const { check, push } = settings.read();
    return { onto: branchTyped().trim(), check: check.trim() || null, push };
  }

  const canLand = ({ state, landed_on }, { onto } = stated()) => state === "done" && (!landed_on || landed_on !== onto);

  function question(project, tickets) {
    const asked = stated();
    const kept = queue.data?.landing?.onto === asked.onto ? queue.data.landing : null;
    const named = tickets.length > 1 ? plural(tickets.length, "ticket") : tickets[0].id;
    const comments = tickets.reduce((sum, { id }) => sum + unsent(project, id), 0);
    const sentences = [
      `Land ${named} on ${asked.push || kept?.push ? "origin's " : ""}${asked.onto}, with any ticket that this work builds on?`,
      !kept && isNewBranch(asked.onto, branches.data) && NEW_BRANCH,
      `The check: ${asked.check ?? kept?.check ?? (kept ? "each ticket's own" : DEFAULT_CHECK)}`,
      comments > 0 && `Your ${plural(comments, "comment")} will not be sent.`,
    ];
    return sentences.filter(Boolean).join("\n");
  }

  async function land(ids) {
    const { notices } = await call("fleet/land", { batch, tickets: ids, limit: 0, ...stated() });
    isChanging = false;
    queue.reload();
    tell(notices);
  }

  /** It names its tickets, so that it takes those that the person was asked about. */
  function landButton(label, project, tickets, options) {
    const idle = !queue.data || !stated().onto;
    const title = idle ? "Name the branch under Landing first" : null;
    const work = () => land(tickets.map(({ id }) => id));
    return action(label, `${label} ${batch} ${tickets[0].id}`, work, {
      idle,
      title,
      sure: question(project, tickets),
      ...options,
    });
  }

  function toggleFields() {
    const { onto, push } = queue.data.landing;
    isChanging = !isChanging;
    settings.change({ onto, push, check: "" });
  }

  function fields(settled) {
    const placeholder = settled?.check ?? DEFAULT_CHECK;
    return h(
      ".body.fields",
      { key: "fields" },
      branchField("Land on", { ...settings.bind("onto"), value: branchTyped() }, branches.data),
      field("Check", h("input", { type: "text", placeholder, ...settings.bind("check") })),
      checkbox("Push to origin", settings.bind("push")),
    );
  }

  function stages({ onto, checking, paused, fix }, order, tickets, link) {
    const inCheck = new Set(checking);
    // The tickets are newer than the queue, so one that has left it is not shown twice.
    const inQueue = order
      .map((id) => tickets.get(id))
      .filter(({ state, step }) => step === "land" || state === "blocked");
    const landed = [...tickets.values()]
      .filter(({ landed_on }) => landed_on === onto)
      .sort((a, b) => endOf(b) - endOf(a));
    const entry = (ticket) =>
      h(
        "li.clip",
        { key: ticket.id, title: ticket.reason },
        h("a.strong", link(ticket), ticket.id),
        " ",
        h("span.muted.small", ticket.landed?.slice(0, 8) ?? ticket.reason),
      );
    const stage = (name, own) =>
      h(
        "section",
        { "aria-label": name },
        h("h3", `${name} ${count(own.length)}`),
        h(
          "ul",
          own.slice(0, MOST_NAMED).map(entry),
          own.length > MOST_NAMED && h("li.muted", `and ${count(own.length - MOST_NAMED)} more`),
        ),
      );
    // Landing a ticket that is in the queue changes nothing, but has the queue look again.
    const again = action("Try again now", `land ${batch}`, () => land(order.slice(0, 1)), { idle: !order.length });
    return h(
      ".body",
      { key: "queue" },
      paused && [notice("wait", h("b", "Paused: "), withCode(paused)), fix && code(fix), h(".row", again)],
      h(
        ".stages",
        { key: "stages" },
        stage(
          "Waiting",
          inQueue.filter(({ id }) => !inCheck.has(id)),
        ),
        stage(
          "Being checked",
          inQueue.filter(({ id }) => inCheck.has(id)),
        ),
        stage("Landed", landed),
      ),
    );
  }

  /** `tickets` are the batch's by their ids, and `link(ticket)` gives the props of a link to one. */
  function view(project, tickets, link) {
    const asked = stated();
    const ready = [...tickets.values()].filter((ticket) => canLand(ticket, asked));
    const settled = queue.data?.landing;
    if (queue.data && !settled && !ready.length) return null;
    const about = settled && [
      `on ${settled.push ? "origin's " : ""}${settled.onto}`,
      settled.check && [", checked by ", h("code", settled.check)],
    ];
    const controls = [
      h("span.muted.small", about),
      settled && h("button.quiet", { key: "change", onclick: toggleFields }, isChanging ? "Keep as it is" : "Change"),
      ready.length > 0 && landButton(`Land all ${count(ready.length)}`, project, ready),
    ];
    const content = ({ order }) => [
      (!settled || isChanging) && fields(settled),
      settled && stages(settled, order, tickets, link),
    ];
    return card("Landing", controls, queue.show(content));
  }

  return { view, canLand, landButton, reload: queue.reload };
}
