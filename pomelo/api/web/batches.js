/* Lists of fleet and scenario batches. */

import { h } from "./dom.js";
import { count, duration, page } from "./format.js";
import { live, now } from "./live.js";
import { batchState } from "./results.js";
import { badge, bar, card, empty } from "./widgets.js";

function item(href, name, state, progress, summary, createdMs) {
  const facts = h(".row.muted.small", h("span.grow.clip", summary), `${duration(now() - createdMs)} ago`);
  return h("a", { href, key: href }, h(".row", h("span.grow.clip.strong", name), badge(state)), progress, facts);
}

export function scenarioItem({ batch, state, titles, count: scenarios, planned, passed, failed, errors, created }) {
  const name = titles[0] + (scenarios > 1 ? ` and ${scenarios - 1} more` : "");
  const progress = bar({ pass: passed, fail: failed, error: errors }, planned);
  return item(
    page("scenario", { batch }),
    name,
    batchState(state),
    progress,
    `${count(passed)} of ${count(planned)} passed`,
    created * 1000,
  );
}

export function fleetItem(status) {
  const { batch, project, counts, total } = status;
  const summary = `${count(counts.done)} of ${count(total)} done`;
  return item(
    page("fleet", { batch }),
    [batch, " ", h("span.muted", project)],
    fleetState(status),
    fleetBar(counts, total),
    summary,
    status.created_ms,
  );
}

export function fleetState({ finished, counts, errands }) {
  // After a retry the tickets can be newer than `finished`.
  const open = !finished || counts.queued || counts.running || counts.blocked;
  if (open) return counts.blocked && !counts.running ? "blocked" : "running";
  return counts.failed || counts.skipped || errands.length ? "failed" : counts.cancelled ? "cancelled" : "done";
}

export function fleetBar({ done, failed, skipped, cancelled, blocked, running }, total) {
  return bar({ done, failed, skipped, cancelled, blocked, running }, total);
}

function listPage(title, batches, view, command) {
  const none = empty("No batches yet", `\`${command}\` starts one.`);
  return { title, view: () => card(title, null, batches().length ? h(".items", batches().map(view)) : none) };
}

export const fleetsPage = () => listPage("Fleets", () => live.fleets, fleetItem, "pom fleet submit FILE");
export const scenariosPage = () => listPage("Scenarios", () => live.scenarios, scenarioItem, "pom scenario run");
