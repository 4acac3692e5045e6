/* One scenario run: each criterion's reason, what changed in each twin, the tape and the agent's output. */

import { h } from "./dom.js";
import { count, json, page, plural } from "./format.js";
import { diff, output } from "./texts.js";
import { badge, code, folds, notice, pager, section } from "./widgets.js";

export function runView() {
  const [fold, tapePages] = [folds(), pager(100)];

  function tape(twin, { tape: calls, meta }) {
    const call = (entry) => {
      const summary = [callBadge(entry), h("code", entry.tool ?? `${entry.method} ${entry.path}`)];
      const parts = ["problem", "fault", "arguments", "response"].filter((name) => entry[name]);
      return fold(`${twin} ${entry.seq}`, summary, () => parts.map((name) => [h("h3", name), code(json(entry[name]))]));
    };
    const lost =
      meta.calls_lost > 0 && notice("wait", `The tape was full, and lacks the last ${count(meta.calls_lost)}.`);
    return section(
      `Tape of ${twin}: ${plural(calls.length, "call")}`,
      tapePages.of(calls).map(call),
      tapePages.more(calls),
      lost,
    );
  }

  function record({ twins, stdout, stderr }) {
    const printed = Object.entries({ stdout, stderr }).filter(([, text]) => text);
    return [
      Object.entries(twins).map(([twin, kept]) => [stateDiff(twin, kept.diff), tape(twin, kept)]),
      printed.length > 0 &&
        section(
          "The agent's output",
          printed.map(([name, text]) => fold(name, name, () => output(text, fold, `all ${name}`))),
        ),
    ];
  }

  return (run, detail) => {
    const hosted = run.session;
    const session = hosted && [
      " · ",
      h("a.link", { href: page("session", { project: hosted.project, handle: hosted.handle }) }, "its session"),
    ];
    return h(
      ".body",
      h("p.muted", `Score ${run.score} · ${run.seconds.toFixed(2)} s`, run.node && ` · on ${run.node}`, session),
      run.error && notice("bad", run.error),
      run.notices.map((text) => notice("wait", text)),
      section("Criteria", h("ul.criteria", run.criteria.map(criterion))),
      detail.show(record),
    );
  };
}

/** Slack and MCP answer a failed call with HTTP 200, so that status would read as a success. */
function callBadge({ ok, status, error, response }) {
  if (ok || status >= 400) return badge(ok ? "pass" : "fail", status);
  const reason = [error, response?.error].find((text) => typeof text === "string");
  return badge("fail", reason?.slice(0, 40) ?? "failed");
}

function criterion({ text, mode, status, reason, confidence }) {
  const how = mode === "judged" && `Judged${confidence == null ? "" : `, confidence ${confidence}`}: `;
  return h("li", badge(status), h("div", h("p.prose", text), h("p.prose.muted.small", how, reason)));
}

function stateDiff(twin, tables) {
  const fields = (row, wanted = () => true) =>
    Object.keys(row)
      .filter(wanted)
      .map((name) => `${name}: ${JSON.stringify(row[name])}`)
      .join(", ");
  const change = ({ before, after }) => {
    const differs = (name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]);
    const rest = fields(after, (name) => !differs(name));
    return [
      `  ${rest.length > 160 ? `${rest.slice(0, 160)}…` : rest}`,
      `- ${fields(before, differs)}`,
      `+ ${fields(after, differs)}`,
    ];
  };
  const lines = Object.entries(tables).flatMap(([table, { added, removed, changed }]) => [
    `@@ ${table}`,
    ...added.map((row) => `+ ${fields(row)}`),
    ...removed.map((row) => `- ${fields(row)}`),
    ...changed.flatMap(change),
  ]);
  return section(`State diff of ${twin}`, lines.length ? diff(lines) : h("p.muted", "Nothing changed."));
}
