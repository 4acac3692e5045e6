/* The morning after a batch: its report and its landing queue, then its tickets one by one. */

import { fleetState, newTicketLink } from "./batches.js";
import { commentHere, stepFile, stepLine } from "./changes.js";
import { drawNow, h } from "./dom.js";
import { select } from "./fields.js";
import { count, date, page, plural } from "./format.js";
import { landing } from "./landing.js";
import { goTo } from "./links.js";
import { address, exactFirst, filterBy, here, paging, searchBox, wanted } from "./listing.js";
import { live } from "./live.js";
import { outcomes } from "./outcomes.js";
import { focusRevision, reading } from "./reading.js";
import { unsent } from "./revision.js";
import { keyList, obey } from "./shortcuts.js";
import { matchesTicket, ticketBadge } from "./ticket.js";
import { tracking } from "./tracking.js";
import { badge, card, empty, heading } from "./widgets.js";

// What needs a person comes first.
const ORDER = ["blocked", "failed", "done", "running", "queued", "skipped", "cancelled", "landed"];

const rank = ({ state, landed }) => ORDER.indexOf(landed ? "landed" : state);

/** Without a batch, it goes on to the newest. */
export function morningPage({ batch }) {
  if (batch) return batchMorning(batch);
  if (live.fleets.length) return goTo(page("morning", { batch: live.fleets[0].batch }));
  const none = empty("No batches yet", "`pom fleet submit FILE` starts one.");
  return { title: "Morning", view: () => card("Morning", newTicketLink(), none) };
}

function batchMorning(batch) {
  const rows = paging(50);
  const [report, queue] = [outcomes(batch), landing(batch)];
  const reload = () => [report, queue].forEach((part) => part.reload());
  const tracked = tracking(batch, changed);
  let order; // the ids as they were first ranked, so that the next ticket stays the same when this one lands
  let reader;

  const chosen = () => address().params.ticket;

  function changed(ids) {
    reload();
    if (ids.includes(reader?.id)) reader.reload();
  }

  function heard(message) {
    tracked.heard(message);
    if (message.all || message.beat) reload();
    // Writing a file is no event of a ticket.
    if (message.all || (message.beat && tracked.tickets.get(reader?.id)?.state === "running")) reader?.reload();
  }

  function listed() {
    order ??= [...tracked.tickets.values()].sort((a, b) => rank(a) - rank(b)).map(({ id }) => id);
    const all = order.map((id) => tracked.tickets.get(id));
    const text = wanted();
    if (!text) return all;
    return exactFirst(
      all.filter((ticket) => matchesTicket(ticket, text)),
      ({ id, title = "" }) => [id, title],
    );
  }

  /** Makes the reader of the ticket that the address names, and turns the list to that ticket. */
  function follow(project) {
    const id = chosen();
    if (id === reader?.id) return;
    reader = tracked.tickets.has(id) ? reading(project, batch, id, queue) : undefined;
    if (!reader) return;
    const place = listed().findIndex((ticket) => ticket.id === id);
    if (place >= 0) filterBy({ page: place < rows.size ? null : 1 + Math.floor(place / rows.size) });
    queueMicrotask(showReader);
  }

  function showReader() {
    document.querySelector(".reading")?.focus({ preventScroll: true });
    document.querySelector(".tickets [aria-current]")?.scrollIntoView({ block: "nearest" });
    document.querySelector(".desk")?.scrollIntoView();
  }

  function stepTicket(step) {
    if (!order) return;
    const all = listed();
    const place = all.findIndex(({ id }) => id === chosen());
    const next = place < 0 ? all[0] : all[place + step];
    if (next) filterBy({ ticket: next.id });
    drawNow();
  }

  const both = (step) => (place) => step(place === 0 ? 1 : -1);
  const press = (key) => () => document.querySelector(`.reading [aria-keyshortcuts=${key}]`)?.click();
  const shortcuts = [
    { keys: ["j", "k"], does: "Next, previous ticket", run: both(stepTicket) },
    { keys: ["n", "p"], does: "Next, previous file", run: both(stepFile), repeats: true },
    { keys: ["ArrowDown", "ArrowUp"], does: "Next, previous line of a file", run: both(stepLine), repeats: true },
    { keys: ["c"], does: "Comment on the line", run: commentHere },
    { keys: ["r"], does: "Revise; Ctrl-Enter sends", run: focusRevision },
    { keys: ["l"], does: "Land", run: press("l") },
    { keys: ["t"], does: "Retry", run: press("t") },
    { keys: ["/"], does: "Filter the tickets" },
    { keys: ["Escape"], does: "Leave a field, and keep its text" },
  ];

  const link = ({ id }) => ({ href: here({ ticket: id }), onclick: id === reader?.id ? showReader : null });

  function list(project) {
    const found = listed();
    const entry = (ticket) => {
      const waiting = unsent(project, ticket.id);
      const about = [
        waiting > 0 && h("span.tone.wait", `${count(waiting)} unsent `),
        ticket.title ?? ticket.summary?.slice(0, 100),
      ];
      return h(
        "a",
        { ...link(ticket), key: ticket.id, "aria-current": ticket.id === reader?.id },
        h(".row", h("span.grow.clip.strong", ticket.id), ticketBadge(ticket)),
        h("p.clip.muted.small", about),
      );
    };
    const content = found.length ? h(".items.tickets", rows.of(found).map(entry)) : empty("No ticket matches");
    return card("Tickets", searchBox("Filter tickets"), content, rows.footer(found.length));
  }

  function batchChoice(status) {
    const known = live.fleets.some((one) => one.batch === batch) ? live.fleets : [...live.fleets, status];
    const choices = known.map((one) => [
      one.batch,
      `${date(one.created_ms)} · ${plural(one.total, "ticket")} · ${one.project}`,
    ]);
    const onchange = ({ target }) => location.assign(page("morning", { batch: target.value }));
    return known.length > 1 && select(choices, batch, { "aria-label": "Batch", onchange });
  }

  function view(status) {
    const { project } = status;
    follow(project);
    const nothing = chosen() ? empty(`This batch has no ticket ${chosen()}`) : empty("Choose a ticket, or press j");
    return [
      heading(
        [`Fleet ${batch}`, badge(fleetState(status))],
        [project, plural(tracked.tickets.size, "ticket"), date(status.created_ms)],
        batchChoice(status),
        h("a.button", { href: page("fleet", { batch }) }, "Timeline"),
        newTicketLink({ project }),
      ),
      report.view(link),
      queue.view(project, tracked.tickets, link),
      h(
        ".desk",
        { key: "desk" },
        h("aside", list(project), card("Keys", null, keyList(shortcuts))),
        reader
          ? reader.view(tracked.tickets.get(reader.id), status)
          : h("section.card", { class: !chosen() && "unchosen" }, nothing),
      ),
    ];
  }

  return {
    title: `Morning ${batch}`,
    view: () => tracked.show(view),
    shows: (next) => next.batch === batch,
    pressed: (event) => obey(event, shortcuts),
    heard,
  };
}
