/* A fleet batch: its progress, its timeline and its tickets. */

import { action, button } from "./actions.js";
import { call } from "./api.js";
import { fleetBar, fleetState } from "./batches.js";
import { focusSoon, h } from "./dom.js";
import { compact, count, date, duration, page, percent, plural } from "./format.js";
import { flowerLink } from "./links.js";
import { address, exactFirst, filterBy, paging, searchBox, wanted } from "./listing.js";
import { live, now } from "./live.js";
import { needsOf } from "./needs.js";
import { resource } from "./resource.js";
import { isOpen, needsMore, ticketBadge, ticketPanel } from "./ticket.js";
import { timeline } from "./timeline.js";
import { badge, bar, card, empty, heading, notice, stats, table, usage } from "./widgets.js";

const STATES = ["blocked", "failed", "running", "queued", "skipped", "cancelled", "done"];

const isSpent = ({ budget, tokens }) => budget !== null && tokens >= budget;

export function fleetPage(params) {
  const { batch } = params;
  const rows = paging(50);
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
  let older; // the totals of a batch that is too old for the feed, or has been deleted

  function apply(changed, project) {
    const own = changed.filter((one) => one.project === project && tickets.has(one.id));
    own.forEach((ticket) => tickets.set(ticket.id, ticket));
    if (own.some(({ id }) => id === chosen)) panel.reload();
  }

  function heard(message) {
    meanwhile?.push(...message.tickets);
    apply(message.tickets, whole.data?.project);
    if (message.all || (message.beat && whole.error)) whole.reload();
    // Writing a file is no event of a ticket.
    if (message.beat && tickets.get(chosen)?.state === "running") panel.reload();
    if (told()) older = null;
    else if (!older) older = resource(() => call("fleet/status", { batch, limit: 0 }), 1000);
    else if (message.beat) older.reload();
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
    const matches = ({ id, title = "", workspace }) => `${id} ${title} ${workspace}`.toLowerCase().includes(text);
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
        count(state ? (byState.get(state)?.length ?? 0) : tickets.size),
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
    const { tokens, errands } = status;
    const spent = isSpent(status);
    const again = { batch, limit: 0, ...(spent && { budget: 2 * tokens }) };
    const raise = spent ? ` The budget is spent, and will be raised to ${count(again.budget)} tokens.` : "";
    const retry = (label, some, question) => {
      const work = () => call("fleet/retry", { ...again, tickets: some.map(({ id }) => id) });
      return action(label, `retry ${batch}`, work, { sure: question + raise });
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
      flowerLink(batch),
      open > 0 && button("Cancel batch", "fleet/cancel", { batch, limit: 0 }, cancelling),
    ];
  }

  function chosenTicket(status) {
    const { project } = status;
    const ticket = tickets.get(chosen);
    if (!ticket) return h("section.card", empty(`This batch has no ticket ${chosen}`));
    const here = [...live.sessions.values()].filter(
      (one) => one.project === project && one.workspace === ticket.workspace,
    );
    const needs = isOpen(ticket) && here.flatMap(needsOf).map((need) => need.view());
    return panel.view(ticket, { project, needs, budgetSpent: isSpent(status) });
  }

  function view(status) {
    const all = [...tickets.values()];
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
        ["Tokens", compact(status.tokens), budgetUse(status)],
      ),
      fleetBar(counts, all.length),
      timeline(all, now(), link),
      h(".split", list(byState, link), panel && chosenTicket(status)),
    ];
  }

  function current(status) {
    if (older?.error?.code === "not_found") return empty("This batch has been deleted");
    return view(told() ?? older?.data ?? status);
  }

  shows(params);
  return { title: `Fleet ${batch}`, view: () => whole.show(current), shows, heard };
}

function budgetUse({ tokens, budget }) {
  if (!budget) return "no budget";
  const state = tokens >= budget ? "failed" : "running";
  return [
    `${percent(tokens / budget)} of ${compact(budget)}`,
    bar({ [state]: Math.min(tokens, budget) }, budget, "Budget used"),
  ];
}
