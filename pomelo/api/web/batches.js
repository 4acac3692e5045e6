/* Lists of fleet and scenario batches. */

import { h } from "./dom.js";
import { count, duration, page } from "./format.js";
import { searchBox, wanted } from "./listing.js";
import { now } from "./live.js";
import { agentOf, batchState } from "./results.js";
import { search } from "./search.js";
import { badge, bar, card, empty } from "./widgets.js";

const BATCHES_AT_ONCE = 30;

function item({ href, name, about, state, progress, summary, createdMs }) {
  return h(
    "a",
    { href, key: href },
    h(".row", h("span.grow.clip.strong", name), badge(state)),
    h("p.clip.muted.small", { title: about }, about),
    progress,
    h(".row.muted.small", h("span.grow", summary), `${duration(now() - createdMs)} ago`),
  );
}

/** "3 failed" for each amount that is not zero. */
const tally = (amounts) =>
  Object.entries(amounts)
    .filter(([, amount]) => amount)
    .map(([state, amount]) => `${count(amount)} ${state}`);

export function scenarioItem(progress) {
  const { batch, titles, count: scenarios, planned, passed, failed, errors, created } = progress;
  const others = tally({ failed, erred: errors, "without a result": planned - passed - failed - errors });
  return item({
    href: page("scenario", { batch }),
    name: titles[0] + (scenarios > 1 ? ` and ${scenarios - 1} more` : ""),
    about: [agentOf(progress), batch].filter(Boolean).join(" · "),
    state: batchState(progress.state),
    progress: bar({ pass: passed, fail: failed, error: errors }, planned),
    summary: [`${count(passed)} of ${count(planned)} passed`, ...others].join(" · "),
    createdMs: created * 1000,
  });
}

export function fleetItem(status) {
  const { batch, project, counts, total } = status;
  const { done, failed, blocked, skipped, cancelled } = counts;
  return item({
    href: page("fleet", { batch }),
    name: batch,
    about: project,
    state: fleetState(status),
    progress: fleetBar(counts, total),
    summary: [`${count(done)} of ${count(total)} done`, ...tally({ failed, blocked, skipped, cancelled })].join(" · "),
    createdMs: status.created_ms,
  });
}

export function fleetState({ outcome, counts }) {
  // After a retry the tickets can be newer than `outcome`.
  const open = outcome === "unfinished" || counts.queued || counts.running || counts.blocked;
  if (!open) return outcome;
  return counts.blocked && !counts.running ? "blocked" : "running";
}

export function fleetBar({ done, failed, skipped, cancelled, blocked, running }, total) {
  return bar({ done, failed, skipped, cancelled, blocked, running }, total);
}

export const newTicketLink = (params) => h("a.button", { href: page("new", params) }, "New ticket");

/** `name` is the list's name in the API and in the feed. */
function listPage(title, name, itemView, command, link) {
  const found = search(`app/${name}`, BATCHES_AT_ONCE);

  function list({ batches }) {
    if (batches.length) return h(".items", batches.map(itemView));
    return wanted() ? empty("No batch matches") : empty("No batches yet", `\`${command}\` starts one.`);
  }

  return {
    title,
    view: () => card(title, [searchBox("Filter batches"), link], found.show(list)),
    heard: (news) => (news.all || news.beat || news[name]) && found.reload(),
  };
}

export const fleetsPage = () => listPage("Fleets", "fleets", fleetItem, "pom fleet submit FILE", newTicketLink());
export const scenariosPage = () => listPage("Scenarios", "scenarios", scenarioItem, "pom scenario run");
