/* A fleet batch: its progress, its timeline and its tickets. */

import { button } from "./actions.js";
import { call } from "./api.js";
import { fleetBar, fleetState } from "./batches.js";
import { focusSoon, h, redraw } from "./dom.js";
import { compact, count, date, duration, page, percent, plural } from "./format.js";
import { flowerLink } from "./links.js";
import { live, now } from "./live.js";
import { needsOf } from "./needs.js";
import { resource } from "./resource.js";
import { canRetry, isOpen, ticketBadge, ticketPanel } from "./ticket.js";
import { timeline } from "./timeline.js";
import { badge, bar, card, empty, heading, notice, pager, search, stats, table, usage } from "./widgets.js";

const STATES = ["blocked", "failed", "running", "queued", "skipped", "cancelled", "done"];

export function fleetPage(params) {
  const { batch } = params;
  const [rows, filter] = [pager(50), { text: "", state: null }];
  let tickets = new Map();
  let chosen, panel, meanwhile;

  // All tickets are read once. After that the feed brings each one that changes, and the newest batches' totals.
  const whole = resource(async () => {
    meanwhile = [];
    const status = await call("fleet/status", { batch });
    tickets = new Map(status.tickets.map((ticket) => [ticket.id, ticket]));
    apply(meanwhile, status.project);
    meanwhile = null;
    return status;
  }, 2000);
  const told = () => live.fleets.find((one) => one.batch === batch);

  function apply(changed, project) {
    const own = changed.filter((one) => one.project === project && tickets.has(one.id));
    own.forEach((ticket) => tickets.set(ticket.id, ticket));
    if (own.some(({ id }) => id === chosen)) panel.reload();
    return own.length;
  }

  function heard(message) {
    meanwhile?.push(...message.tickets);
    const changed = apply(message.tickets, whole.data?.project);
    if (message.all || whole.error || (!told() && (changed || !whole.data?.finished))) whole.reload();
  }

  function shows(next) {
    if (next.batch !== batch) return false;
    [chosen, panel] = [next.ticket, next.ticket && ticketPanel(batch, next.ticket)];
    focusSoon(".detail");
    return true;
  }

  const link = ({ id }) => ({ href: page("fleet", { batch, ticket: id }), "aria-current": id === chosen });

  function list(byState) {
    const matches = ({ id, title = "", workspace }) =>
      `${id} ${title} ${workspace}`.toLowerCase().includes(filter.text);
    const listed = (filter.state ? [filter.state] : STATES).flatMap((state) => byState.get(state) ?? []);
    const found = filter.text ? listed.filter(matches) : listed;
    const name = (ticket) => [
      h("a", link(ticket), h("span.strong", ticket.id), " ", ticket.title),
      ticket.reason && h("p.muted.small", ticket.reason.slice(0, 200)),
    ];
    const columns = [
      ["Ticket", name, "main"],
      ["State", ticketBadge],
      !panel && ["Node", ({ node }) => h("span", { title: node }, node), "wide muted clip"],
      ["Attempts", (ticket) => ticket.attempts, "number wide"],
      ["Tokens", (ticket) => usage(ticket.usage), "number"],
    ].filter(Boolean);
    const choice = (state) => {
      const props = {
        key: state,
        "aria-pressed": `${filter.state === state}`,
        onclick: () => redraw((filter.state = state)),
      };
      return h(
        "button.quiet",
        props,
        state ?? "all",
        " ",
        count(state ? (byState.get(state)?.length ?? 0) : tickets.size),
      );
    };
    const choices = [null, ...STATES.filter((state) => byState.has(state) || state === filter.state)].map(choice);
    const content = found.length
      ? table(columns, rows.of(found), ({ id }) => ({ key: id, class: id === chosen && "chosen" }))
      : empty("No ticket matches");
    return card("Tickets", search("Filter tickets", filter), h(".row.filters", choices), content, rows.more(found));
  }

  function controls(all, { budget, tokens, errands }) {
    const spent = budget !== null && tokens >= budget;
    const again = { batch, limit: 0, ...(spent && { budget: 2 * tokens }) };
    const stuck = all.filter(canRetry).length + errands.filter(({ state }) => state === "failed").length;
    const sure = spent && `The budget is spent. Raise it to ${count(again.budget)} tokens and retry?`;
    return [
      flowerLink(batch),
      stuck > 0 && button(`Retry ${count(stuck)}`, "fleet/retry", again, { sure }),
      all.some(isOpen) &&
        button(
          "Cancel batch",
          "fleet/cancel",
          { batch, limit: 0 },
          { kind: "danger", sure: "Cancel every ticket that has not ended?" },
        ),
    ];
  }

  function chosenTicket(project) {
    const ticket = tickets.get(chosen);
    if (!ticket) return h("section.card", empty(`This batch has no ticket ${chosen}`));
    const here = [...live.sessions.values()].filter(
      (one) => one.project === project && one.workspace === ticket.workspace,
    );
    return panel.view(ticket, project, isOpen(ticket) && here.flatMap(needsOf).map((need) => need.view()));
  }

  function view(status) {
    const all = [...tickets.values()];
    const byState = Map.groupBy(all, ({ state }) => state);
    const counts = Object.fromEntries(STATES.map((state) => [state, byState.get(state)?.length ?? 0]));
    const took = duration((status.ended_ms ?? now()) - status.created_ms);
    const errand = ({ event, ticket, reason }) =>
      notice("bad", `After ${ticket ? `${ticket.id} was ` : "the batch's "}${event}: ${reason}`);
    return [
      heading(
        [`Fleet ${batch}`, badge(fleetState({ ...status, counts }))],
        [status.project, plural(all.length, "ticket"), date(status.created_ms), took],
        controls(all, status),
      ),
      status.notices.map((text) => notice("wait", text)),
      status.errands
        .filter(({ state }) => state === "failed")
        .slice(0, 5)
        .map(errand),
      stats(
        ["Done", count(counts.done), `of ${count(all.length)}`],
        ["Running", count(counts.running), `and ${count(counts.queued)} queued`],
        ["Blocked", count(counts.blocked), `and ${count(counts.failed)} failed`],
        ["Tokens", compact(status.tokens), budgetUse(status)],
      ),
      fleetBar(counts, all.length),
      timeline(all, now(), link),
      h(".split", list(byState), panel && chosenTicket(status.project)),
    ];
  }

  shows(params);
  return { title: `Fleet ${batch}`, view: () => whole.show((status) => view(told() ?? status)), shows, heard };
}

function budgetUse({ tokens, budget }) {
  if (!budget) return "no budget";
  const state = tokens >= budget ? "failed" : "running";
  return [
    `${percent(tokens / budget)} of ${compact(budget)}`,
    bar({ [state]: Math.min(tokens, budget) }, budget, "Budget used"),
  ];
}
