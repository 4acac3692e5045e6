/* The app's pages of scenario batches. */

import { button } from "./actions.js";
import { call } from "./api.js";
import { comparisonView } from "./compare.js";
import { h } from "./dom.js";
import { date, page } from "./format.js";
import { flowerLink } from "./links.js";
import { live } from "./live.js";
import { resource } from "./resource.js";
import { resultsView } from "./results.js";
import { heading } from "./widgets.js";

export function scenarioPage(params) {
  const { batch } = params;
  const results = resultsView((index) => call("scenario/run", { batch, index }));
  const report = resource(
    async (known) => (known && (await isCurrent(known)) ? known : call("scenario/report", { batch })),
    100,
  );
  results.choose(params);

  /** A report can be large, so it is read again only when its own figures have changed. */
  async function isCurrent({ state, summary }) {
    const status = await call("scenario/status", { batch });
    return status.state === state && ["passed", "failed", "errors"].every((name) => status[name] === summary[name]);
  }

  function controls({ state }) {
    const others = live.scenarios.filter((other) => other.batch !== batch);
    const option = (other) =>
      h("option", { value: other.batch }, `${date(other.created * 1000)} · ${other.titles[0].slice(0, 30)}`);
    const onchange = (event) => (location.hash = page("compare", { before: event.target.value, after: batch }));
    return [
      others.length > 0 &&
        h(
          "select",
          { "aria-label": "Compare with", onchange },
          h("option", { value: "" }, "Compare with…"),
          others.map(option),
        ),
      flowerLink(batch),
      state === "running" &&
        button("Cancel", "scenario/cancel", { batch }, { kind: "danger", sure: "Cancel this batch?" }),
    ];
  }

  function heard({ all, scenarios }) {
    if (!all && !scenarios && report.data?.state !== "running") return;
    report.reload();
    results.reloadFailed();
  }

  return {
    title: `Batch ${batch}`,
    view: () => report.show((found) => results.view(found, controls(found))),
    shows: (next) => next.batch === batch && (results.choose(next), true),
    heard,
  };
}

export function comparePage({ before, after }) {
  const sides = resource(async () => {
    const reports = [before, after].map((batch) => call("scenario/report", { batch }));
    const found = await Promise.all([...reports, call("scenario/compare", { before, after })]);
    return { before: found[0], after: found[1], comparison: found[2] };
  }, 500);
  const link = ({ batch, created }) =>
    h("a.link", { href: page("scenario", { batch }), title: date(created * 1000) }, h("span.wide", batch));
  const swap = h("a.button", { href: page("compare", { before: after, after: before }) }, "Swap");
  return {
    title: "Comparison",
    view: () => [
      heading("Two batches", [`${before} → ${after}`], swap),
      sides.show((found) => comparisonView(found, link)),
    ],
    heard: ({ all, scenarios }) => (all || scenarios) && sides.reload(),
  };
}
