/* A fleet batch's report: what has landed, what waits for a person, what has failed and why, and what it cost. */

import { call } from "./api.js";
import { h } from "./dom.js";
import { compact, cost, count, dollars, plural, tokens } from "./format.js";
import { resource } from "./resource.js";
import { output } from "./texts.js";
import { badge, card, code, folds, notice, stats, withCode } from "./widgets.js";

const MOST_LISTED = 8; // causes of one kind, and tickets of one cause
const TONES = { landing: "paused", errand: "failed", node: "blocked" }; // the other kinds of trouble are states

export function outcomes(batch) {
  const fold = folds();
  const report = resource(() => call("fleet/report", { batch, limit: MOST_LISTED }), 1000);

  function trouble({ kind, count: amount, tickets, reason, output: printed, fix, mixed }, link) {
    const key = `${kind} ${tickets[0]?.id} ${reason}`;
    const named = (ticket) => h("a.strong.link", link(ticket), ticket.id);
    const rest = amount > tickets.length && h("span.muted", `and ${count(amount - tickets.length)} more`);
    const names = mixed
      ? [tickets.map((ticket) => h("p.clip", named(ticket), " ", h("span.muted", ticket.reason))), rest]
      : tickets.length > 0 && h("p.names", tickets.map(named), rest);
    const fixes = fix ? [fix] : [...new Set(tickets.map((ticket) => ticket.fix).filter(Boolean))];
    const label = [printed && "Output", fixes.length > 0 && "Fix"].filter(Boolean).join(" and ");
    const more = () => [printed && output(printed, fold, `${key} output`), fixes.map(code)];
    return h(
      "li",
      { key },
      h(
        ".row",
        h("p.grow.prose", withCode(reason)),
        badge(TONES[kind] ?? kind, amount ? plural(amount, "ticket") : kind),
      ),
      names,
      label && fold(key, h("span.muted.small", label), more),
    );
  }

  function view(found, link) {
    const { total, counts, landed, unlanded, running, queued, waiting, failed, dropped } = found;
    const troubles = (title, all) =>
      all.length > 0 &&
      card(
        title,
        null,
        h(
          "ul.items.troubles",
          all.map((one) => trouble(one, link)),
        ),
      );
    const held = waiting.reduce((sum, one) => sum + one.count, 0);
    const allIsWell = !waiting.length && !failed.length && !dropped.length;
    return h(
      "section.stack",
      { key: "report", "aria-label": "Report" },
      report.error && notice("bad", `This report may be out of date: ${report.error.message}`),
      stats(
        ["Landed", count(landed.count), `of ${count(total)}`],
        ["Done, not landed", count(unlanded.count)],
        ["Waiting for you", count(held)],
        ["Failed", count(counts.failed), counts.skipped > 0 && `and ${count(counts.skipped)} skipped`],
        ["Running", count(running.count), `and ${count(queued.count)} queued`],
        ["Cost", found.tokens ? cost(found) : "–", found.budget_usd ? `of ${dollars(found.budget_usd)}` : null],
      ),
      h(
        ".columns",
        h(
          ".stack",
          troubles("Waits for a person", waiting),
          troubles("Failed", failed),
          troubles("Skipped or cancelled", dropped),
          allIsWell && h("p.card.empty", "Nothing has failed, and nothing waits for a person."),
        ),
        spending(found, link),
      ),
    );
  }

  /** `link(ticket)` gives the props of a link to it. */
  return { view: (link) => report.show((found) => view(found, link)), reload: report.reload };
}

function spending({ usage_by_model, costliest, tokens: spent, unpriced_tokens }, link) {
  const entry = (name, amount) => h("li.row", h("span.grow.clip", name), h("span.number", amount));
  const model = ([name, { cost_usd, ...used }]) =>
    entry([name, h("span.muted", ` ${compact(tokens(used))}`)], cost({ cost_usd }));
  const ticket = (one) => entry(h("a.link", link(one), one.id), cost(one));
  const list = (title, entries) => entries.length > 0 && h("div", h("h3", title), h("ul", entries));
  return card(
    "Estimated cost",
    h("span.muted.small", `${compact(spent)} tokens`),
    spent > 0 &&
      h(
        ".body.small",
        unpriced_tokens > 0 && h("p.tone.wait", `${compact(unpriced_tokens)} tokens have no price.`),
        list("By model", Object.entries(usage_by_model).map(model)),
        list("Costliest tickets", costliest.slice(0, 3).map(ticket)),
      ),
  );
}
