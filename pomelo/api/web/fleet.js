/* A fleet batch: its progress, its timeline and its tickets. */

import { action, button, tell } from "./actions.js";
import { call } from "./api.js";
import { fleetBar, fleetState } from "./batches.js";
import { ticketPanel } from "./detail.js";
import { focusSoon, h } from "./dom.js";
import { compact, cost, count, date, dollars, duration, page, percent, plural, tokens } from "./format.js";
import { flowerLink } from "./links.js";
import { address, exactFirst, filterBy, paging, searchBox, wanted } from "./listing.js";
import { now } from "./live.js";
import { budgetRaise, isOpen, matchesTicket, needsMore, ticketBadge } from "./ticket.js";
import { timeline } from "./timeline.js";
import { tracking } from "./tracking.js";
import { badge, bar, card, empty, heading, notice, stats, table, usage } from "./widgets.js";

const STATES = ["blocked", "failed", "running", "queued", "skipped", "cancelled", "done"];

export function fleetPage(params) {
  const { batch } = params;
  const rows = paging(50);
  const tracked = tracking(batch, (ids) => ids.includes(chosen) && panel.reload());
  let chosen, panel;

  function heard(message) {
    tracked.heard(message);
    // Writing a file is no event of a ticket.
    if (message.beat && tracked.tickets.get(chosen)?.state === "running") panel.reload();
  }

  function shows(next) {
    if (next.batch !== batch) return false;
    if (next.ticket === chosen) return true;
    [chosen, panel] = [next.ticket, next.ticket && ticketPanel(batch, next.ticket)];
    focusSoon(".detail");
    return true;
  }

  /** Gives the props of a link that opens a ticket and keeps the list's filters. */
  function linker() {
    const { params } = address();
    return ({ id }) => ({ href: page("fleet", { ...params, ticket: id }), "aria-current": id === chosen });
  }

  function list(byState, link) {
    const [text, only] = [wanted(), address().params.state ?? null];
    const matches = (ticket) => matchesTicket(ticket, text);
    const listed = (only ? [only] : STATES).flatMap((state) => byState.get(state) ?? []);
    const found = text ? exactFirst(listed.filter(matches), ({ id, title = "" }) => [id, title]) : listed;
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
      !panel && ["Cost", (ticket) => tokens(ticket.usage) > 0 && cost(ticket), "number wide"],
    ].filter(Boolean);
    const choice = (state) => {
      const props = {
        key: state,
        "aria-pressed": `${only === state}`,
        onclick: () => filterBy({ state }),
      };
      return h(
        "button.quiet",
        props,
        state ?? "all",
        " ",
        count(state ? (byState.get(state)?.length ?? 0) : tracked.tickets.size),
      );
    };
    const choices = [null, ...STATES.filter((state) => byState.has(state) || state === only)].map(choice);
    const content = found.length
      ? table(columns, rows.of(found), ({ id }) => ({ key: id, class: id === chosen && "chosen" }))
      : empty("No ticket matches");
    return card("Tickets", searchBox("Filter tickets"), h(".row.filters", choices), content, rows.footer(found.length));
  }

  /** Each retry names its tickets, so that it takes those that the person was asked about and no others. */
  function controls(all, status) {
    const { errands } = status;
    const raise = budgetRaise(status);
    const again = { batch, limit: 0, ...raise.body };
    const retry = (label, some, question) => {
      const work = async () =>
        tell((await call("fleet/retry", { ...again, tickets: some.map(({ id }) => id) })).notices);
      return action(label, `retry ${batch}`, work, { sure: [question, raise.question].join(" ").trim() });
    };
    const ended = all.filter((ticket) => !isOpen(ticket) && ticket.state !== "done");
    const failed = ended.filter(({ state }) => state === "failed");
    const blocked = all.filter((ticket) => ticket.state === "blocked" && !needsMore(ticket));
    const open = all.filter(isOpen).length;
    const cancelling = { kind: "danger", sure: `Cancel the ${plural(open, "ticket")} still open?` };
    return [
      errands.some(({ state }) => state === "failed") &&
        button("Retry errands", "fleet/retry", { batch, limit: 0, only: "errands" }),
      blocked.length > 0 &&
        retry(`Retry ${count(blocked.length)} blocked`, blocked, `Try ${plural(blocked.length, "ticket")} again now?`),
      failed.length > 0 &&
        retry(
          `Retry ${count(failed.length)} failed`,
          failed,
          `Start ${plural(failed.length, "failed ticket")} over, with any that were skipped for them?`,
        ),
      ended.length > failed.length &&
        retry(
          `Retry all ${count(ended.length)}`,
          ended,
          `Start ${plural(ended.length, "ticket")} over, the cancelled and skipped ones too?`,
        ),
      h("a.button", { href: page("morning", { batch }) }, "Report and diffs"),
      flowerLink(batch),
      open > 0 && button("Cancel batch", "fleet/cancel", { batch, limit: 0 }, cancelling),
    ];
  }

  function chosenTicket(status) {
    const ticket = tracked.tickets.get(chosen);
    return ticket ? panel.view(ticket, status) : h("section.card", empty(`This batch has no ticket ${chosen}`));
  }

  function view(status) {
    const all = [...tracked.tickets.values()];
    const byState = Map.groupBy(all, ({ state }) => state);
    const counts = Object.fromEntries(STATES.map((state) => [state, byState.get(state)?.length ?? 0]));
    const took = duration((status.ended_ms ?? now()) - status.created_ms);
    const link = linker();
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
        ["Blocked", count(counts.blocked)],
        ["Failed", count(counts.failed)],
        ["Cancelled", count(counts.cancelled), `and ${count(counts.skipped)} skipped`],
        ["Tokens", compact(status.tokens), tokenUse(status)],
        status.tokens > 0 && ["Cost", cost(status), moneyUse(status)],
      ),
      fleetBar(counts, all.length),
      timeline(all, now(), link),
      h(".split", list(byState, link), panel && chosenTicket(status)),
    ];
  }

  shows(params);
  return { title: `Fleet ${batch}`, view: () => tracked.show(view), shows, heard };
}

function tokenUse({ tokens, budget, budget_usd }) {
  if (budget) return budgetUse(tokens, budget, compact);
  return budget_usd ? null : "no budget";
}

function moneyUse({ cost_usd, budget_usd }) {
  if (!budget_usd) return null;
  return cost_usd == null ? `of ${dollars(budget_usd)}` : budgetUse(cost_usd, budget_usd, dollars);
}

function budgetUse(spent, budget, format) {
  const state = spent >= budget ? "failed" : "running";
  return [
    `${percent(spent / budget)} of ${format(budget)}`,
    bar({ [state]: Math.min(spent, budget) }, budget, "Budget used"),
  ];
}
