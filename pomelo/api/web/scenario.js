/* The app's pages of scenario batches. */

import { button } from "./actions.js";
import { call } from "./api.js";
import { comparisonView } from "./compare.js";
import { h } from "./dom.js";
import { date, page, plural } from "./format.js";
import { flowerLink } from "./links.js";
import { resource } from "./resource.js";
import { agentOf, resultsView } from "./results.js";
import { heading, notice } from "./widgets.js";

export function scenarioPage(params) {
  const { batch } = params;
  const results = resultsView((index) => call("scenario/run", { batch, index }));
  const report = resource(
    async (known) => (known && (await isCurrent(known)) ? known : call("scenario/report", { batch })),
    100,
  );
  const newest = resource(() => call("app/scenarios", { count: 200 }), 2000);
  results.choose(params);

  /** A report can be large, so it is read again only when its own figures have changed. */
  async function isCurrent({ state, summary }) {
    const status = await call("scenario/status", { batch });
    return status.state === state && ["passed", "failed", "errors"].every((name) => status[name] === summary[name]);
  }

  function controls({ state, summary }) {
    const others = (newest.data?.batches ?? []).filter((other) => other.batch !== batch);
    const option = (other) => {
      const facts = [date(other.created * 1000), other.titles[0].slice(0, 30), agentOf(other).slice(0, 40)];
      if (other.unfinished) facts.push("unfinished");
      return h("option", { value: other.batch, key: other.batch }, facts.filter(Boolean).join(" · "));
    };
    const left = summary.planned - summary.runs;
    const resuming = { kind: "primary", sure: `Start the ${plural(left, "run")} that this batch has left?` };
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
      state !== "running" && left > 0 && button("Resume", "scenario/resume", { batch }, resuming),
      state === "running" &&
        button(
          "Cancel",
          "scenario/cancel",
          { batch },
          { kind: "danger", sure: "Cancel this batch? The runs that are under way get no result." },
        ),
    ];
  }

  function heard({ all, beat, scenarios }) {
    if (all || scenarios) newest.reload();
    if (!all && !beat && !scenarios && report.data?.state !== "running") return;
    report.reload();
    results.reloadFailed();
  }

  return {
    title: `Batch ${batch}`,
    view: () =>
      report.show((found) => results.view(found, controls(found), found.state === "paused" && resumeAdvice(batch))),
    shows: (next) => next.batch === batch && (results.choose(next), true),
    heard,
  };
}

function resumeAdvice(batch) {
  const command = h("code", `pom scenario run --resume ${batch}`);
  return notice(
    "plain",
    "It has lost the variables of the shell that submitted it. To resume it with them, run ",
    command,
  );
}

/** Whichever way round the address names the two batches, the older one is before. */
export function comparePage({ before, after }) {
  const sides = resource(async () => {
    const comparison = await call("scenario/compare", { before, after, by_time: true });
    const reports = [comparison.before, comparison.after].map((batch) => call("scenario/report", { batch }));
    const [older, newer] = await Promise.all(reports);
    return { before: older, after: newer, comparison };
  }, 500);
  const link = ({ batch, created }) =>
    h("a.link", { href: page("scenario", { batch }), title: batch }, date(created * 1000));
  const view = (found) => [
    heading("Two batches", [`${found.before.batch} → ${found.after.batch}`]),
    comparisonView(found, link),
  ];
  return {
    title: "Comparison",
    view: () => sides.show(view),
    heard: ({ all, scenarios }) => (all || scenarios) && sides.reload(),
  };
}
