/* Two scenario batches side by side. */

import { h } from "./dom.js";
import { percent } from "./format.js";
import { agentOf, rate, unfinishedNotice } from "./results.js";
import { badge, card, notice, table } from "./widgets.js";

/** `link(report)` is the title of that report's column. */
export function comparisonView({ before, after, comparison }, link) {
  const side = (report, { file, title }) =>
    (report.scenarios.find((one) => one.file === file) ?? report.scenarios.find((one) => one.title === title))?.summary;
  const flip = ({ text, before, after, change }) =>
    h("p.small.prose", badge(change, `${before.join("/")} → ${after.join("/")}`), " ", text);
  const changes = (pair) => [
    pair.regressed && h("p.strong.tone.bad", `Regressed (p = ${pair.p_value.toPrecision(2)})`),
    pair.flipped.map(flip),
    pair.added_criteria.map((text) => h("p.small.muted.prose", `New: ${text}`)),
    pair.removed_criteria.map((text) => h("p.small.muted.prose", `Gone: ${text}`)),
  ];
  const paired = comparison.scenarios.map((pair) => [pair.title, side(before, pair), side(after, pair), changes(pair)]);
  const rows = [
    ["All scenarios", before.summary, after.summary],
    ...paired,
    ...comparison.added.map((file) => [file, null, side(after, { file }), h("p.muted", "No results before")]),
    ...comparison.removed.map((file) => [file, side(before, { file }), null, h("p.muted", "No results after")]),
  ];
  const columns = [
    ["Scenario", ([title, , , changed]) => [h("p.strong", title), changed], "name"],
    [["Before ", link(before), h("p", agentOf(before))], (row) => rate(row[1])],
    [["After ", link(after), h("p", agentOf(after))], (row) => rate(row[2])],
  ];
  return [
    verdict(comparison, before.summary.pass_rate, after.summary.pass_rate),
    [before, after].map(unfinishedNotice),
    card(
      "Comparison",
      null,
      h(
        ".grid",
        table(columns, rows, () => ({})),
      ),
    ),
  ];
}

function verdict({ regressed, vanished, unfinished, scenarios }, rateBefore, rateAfter) {
  if (regressed) return notice("bad", "The results dropped by more than noise explains.");
  if (vanished.length)
    return notice("bad", `A drop cannot be ruled out: the later batch lacks ${vanished.join(", ")}.`);
  if (unfinished.length) return notice("wait", "A drop cannot be ruled out until both batches have finished.");
  if (!scenarios.length) return notice("plain", "These batches have no scenario in common.");
  if (rateAfter >= rateBefore) return notice("plain", "No drop beyond noise.");
  const fall = `The pass rate fell from ${percent(rateBefore)} to ${percent(rateAfter)}`;
  return notice("wait", `${fall}. With this many runs, that could be noise.`);
}
