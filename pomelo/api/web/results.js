/* A scenario batch's results. The app and the report in one file both show this. */

import { focusSoon, h } from "./dom.js";
import { count, date, page, percent, plural, tone } from "./format.js";
import { resource } from "./resource.js";
import { runView } from "./run.js";
import { badge, bar, card, empty, heading, notice, pager, stats, table } from "./widgets.js";

const MARKS = { pass: "✓", fail: "✕", error: "!" };
const RUNS_AT_ONCE = 200;

/** "done" is green, which a batch whose runs failed must not be. */
export const batchState = (state) => (state === "done" ? "finished" : state);

/** What was tested: the batch's agent, and its model if one was named. */
export const agentOf = ({ agent, model }) => [model, agent].filter(Boolean).join(" · ");

/** Says that the report has no overall rate yet. Null if every run has a result. */
export function unfinishedNotice({ batch, state, summary }) {
  if (summary.runs === summary.planned) return null;
  const missing = `${count(summary.planned - summary.runs)} of its ${plural(summary.planned, "run")}`;
  return notice("wait", `The batch ${batch} is unfinished: it is ${state}, with no result for ${missing}.`);
}

/** `loadRun(index)` gives a run's detail. `choose` takes the address's parameters. */
export function resultsView(loadRun) {
  const [rows, cells] = [pager(50), new Map()];
  let chosen, detail, showRun;

  function choose({ run }) {
    if (run === chosen) return;
    [chosen, showRun] = [run, runView()];
    detail = run === undefined ? null : resource(() => loadRun(Number(run)));
    focusSoon(".detail");
  }

  function runs(report, scenario, place) {
    if (!cells.has(place)) cells.set(place, pager(RUNS_AT_ONCE));
    const ended = new Map(scenario.runs.map((run) => [run.number, run]));
    const planned = Array.from({ length: scenario.planned }, (_, before) => ended.get(before + 1));
    const cell = (run) => {
      if (!run) return h("span.run.plain", { title: "No result yet" });
      const title = `Run ${run.number}: ${run.status}, score ${run.score}`;
      const href = page("scenario", { batch: report.batch, run: run.index });
      const props = {
        class: tone(run.status),
        href,
        title,
        "aria-label": title,
        "aria-current": `${run.index}` === chosen,
      };
      return h("a.run", props, MARKS[run.status]);
    };
    return [h(".row.runs", cells.get(place).of(planned).map(cell)), cells.get(place).more(planned)];
  }

  function grid(report) {
    const name = ([, { title, file, notices }]) => [
      h("p.strong", title),
      h("p.muted.small", file),
      notices.map((text) => h("p.small.tone.wait", text)),
    ];
    const columns = [
      ["Scenario", name, "name"],
      ["Runs", ([place, scenario]) => runs(report, scenario, place)],
      ["Pass rate", ([, scenario]) => rate(scenario.summary)],
    ];
    const all = [...report.scenarios.entries()];
    return card(
      "Scenarios",
      null,
      h(
        ".grid",
        table(columns, rows.of(all), ([key]) => ({ key })),
      ),
      rows.more(all),
    );
  }

  function chosenRun(report) {
    const isChosen = (run) => `${run.index}` === chosen;
    const scenario = report.scenarios.find(({ runs }) => runs.some(isChosen));
    const run = scenario?.runs.find(isChosen);
    const close = h("a.link.small", { href: page("scenario", { batch: report.batch }) }, "Close");
    const header = h(
      "header",
      h("h2", run ? `${scenario.title}, run ${run.number}` : "Run"),
      run && badge(run.status),
      close,
    );
    const content = run ? showRun(run, detail) : empty("This run has no result yet");
    return h("section.card.detail", { key: chosen, tabindex: -1, "aria-label": "Run" }, header, content);
  }

  function view(report, controls, advice) {
    const { summary } = report;
    const k = Object.keys(summary.pass_at_k).findLast((tries) => tries <= 5);
    const facts = [
      agentOf(report),
      plural(report.scenarios.length, "scenario"),
      plural(summary.planned, "run"),
      date(report.created * 1000),
    ];
    // The runs that end first are no fair sample, so only a whole batch has a rate.
    const unfinished = unfinishedNotice(report);
    return [
      heading([`Batch ${report.batch}`, badge(batchState(report.state))], facts, controls),
      unfinished,
      advice,
      report.notices.map((text) => notice("wait", text)),
      stats(
        unfinished
          ? ["Results", count(summary.runs), `of ${count(summary.planned)}`]
          : ["Pass rate, 95% interval", percent(summary.pass_rate), range(summary)],
        ["Passed", count(summary.passed), `of ${count(summary.planned)}`],
        ["Failed", count(summary.failed), summary.errors > 0 && `and ${plural(summary.errors, "error")}`],
        !unfinished &&
          k > 1 && [`pass@${k}`, percent(summary.pass_at_k[k]), `pass^${k} ${percent(summary.pass_hat_k[k])}`],
      ),
      bar({ pass: summary.passed, fail: summary.failed, error: summary.errors }, summary.planned),
      h(".split", grid(report), detail && chosenRun(report)),
    ];
  }

  return { choose, view, reloadFailed: () => detail?.error && detail.reload() };
}

const range = ({ interval }) => interval.map(percent).join("–");

export function rate(summary) {
  if (!summary?.runs) return h("span.muted", "–");
  if (summary.runs < summary.planned) {
    return h("p.muted.small", `${count(summary.passed)} of ${count(summary.runs)} passed so far`);
  }
  const [low, high] = summary.interval.map((share) => share * 100);
  return [
    h("p", h("span.strong", percent(summary.pass_rate)), h("span.muted.small", ` ${summary.passed}/${summary.runs}`)),
    h(
      ".interval",
      h("span", { style: `left: ${low}%; width: ${high - low}%` }),
      h("b", { style: `left: ${summary.pass_rate * 100}%` }),
    ),
    h("p.muted.small", { title: "95% Wilson interval" }, range(summary)),
  ];
}
