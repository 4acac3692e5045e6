/* A session's turns and tool calls. */

import { call } from "./api.js";
import { h } from "./dom.js";
import { duration, ending, moment, plural, words } from "./format.js";
import { searchBox, wanted } from "./listing.js";
import { resource } from "./resource.js";
import { search } from "./search.js";
import { exact, output } from "./texts.js";
import { gist, toolInput } from "./tools.js";
import { badge, empty, folds, notice, usage } from "./widgets.js";

const TURNS_AT_ONCE = 20;
const LONG_PROMPT = 1200;
// How Claude Code records a command that a person ran with `!`.
const SHELL_PROMPT = /^<bash-input>(.*)<\/bash-input>\s*$/s;

/** `current` gives the session as it is now. */
export function turnList(target, current) {
  const fold = folds();
  const whole = new Map();
  let found;
  let first = Math.max(1, current().turn - TURNS_AT_ONCE + 1);

  // A turn that has ended never changes, so only the last one known and those after it are read again.
  const turns = resource(async (known = []) => {
    const since = known[0]?.turn === first ? known.at(-1).turn : first;
    const reply = await call("agent/read", { ...target, since });
    return [...known.filter((turn) => turn.turn < since), ...reply.turns];
  }, 50);

  function earlier() {
    first = Math.max(1, first - TURNS_AT_ONCE);
    turns.reload();
  }

  function result(turn, item) {
    if (!item.truncated) return output(item.result, fold, `result ${item.id}`);
    if (!whole.has(turn.turn))
      whole.set(
        turn.turn,
        resource(() => call("agent/read", { ...target, turn: turn.turn, full: true })),
      );
    const full = whole.get(turn.turn);
    const known = full.data?.turns[0].items.find(({ id }) => id === item.id);
    if (full.data && !full.error && known?.result === undefined) full.reload();
    return [
      output(known?.result ?? item.result, fold, `result ${item.id}`),
      (known ?? item).truncated && h("p.muted.small", "The result goes on."),
    ];
  }

  function toolCall(turn, item) {
    const failure = item.denied ? "denied" : item.is_error && "failed";
    const name = h("b", { class: failure && "bad" }, item.name, failure && ` (${failure})`);
    const outcome = () =>
      item.result !== undefined && [h("h3", item.is_error ? "Error" : "Result"), result(turn, item)];
    const content = () => [toolInput(item.name, item.input), outcome()];
    return fold(item.id, [name, h("code", gist(item.input))], content, "call");
  }

  function promptView({ turn, prompt, origin }) {
    const command = SHELL_PROMPT.exec(prompt)?.[1];
    if (command !== undefined && origin === "human") return exact(`! ${command}`);
    const text = () => h("p.prose.prompt", prompt);
    return prompt.length > LONG_PROMPT ? fold(`prompt ${turn}`, prompt.slice(0, 200), text) : text();
  }

  /** What a person typed during the turn stands where the model read it. */
  function itemViews(turn) {
    const views = turn.items.map((item) => (item.kind === "text" ? h("p.prose", item.text) : toolCall(turn, item)));
    for (const { text, position } of (turn.added_prompts ?? []).toReversed()) {
      views.splice(position, 0, h("p.prose.prompt", text));
    }
    return views;
  }

  function turnView(turn) {
    const began = Date.parse(turn.started_at);
    const took = turn.ended_at && duration(Date.parse(turn.ended_at) - began);
    const facts = [
      turn.started_at && [h("time", { datetime: turn.started_at }, moment(began)), " · "],
      `from ${turn.origin}`,
      took && [" · ", took, " · ", usage(turn.usage), " tokens"],
    ];
    return h(
      "article.turn.body",
      { key: turn.turn, "aria-label": `Turn ${turn.turn}` },
      h(".row", h("span.strong", `Turn ${turn.turn}`), h("span.grow.muted.small", facts), turnBadge(turn)),
      promptView(turn),
      itemViews(turn),
      turn.retrying && notice("wait", `The model's API failed, and the agent tries again: ${turn.retrying.message}`),
      turn.error && notice("bad", `${words(turn.error.code)}: ${turn.error.message}`),
    );
  }

  function latest(all) {
    if (!all.length) return empty("No turns yet");
    const more = first > 1 && h("p.empty", h("button.quiet", { onclick: earlier }, "Show earlier turns"));
    return h(".scroll", { key: "latest", tabindex: 0 }, h("div", more, all.map(turnView)));
  }

  function matching(reply) {
    if (!reply.total) return empty("No turn matches");
    const key = reply.turns.map(({ turn }) => turn).join();
    return h(".matches", { key, tabindex: 0 }, reply.turns.map(turnView));
  }

  /** `queue` has the turns that wait. */
  function view(queue) {
    found = wanted() ? (found ?? search("app/turns", TURNS_AT_ONCE, target)) : null;
    const header = h("header", h("h2", "Turns"), searchBox("Text or turn number"));
    return h(
      "section.card.turns",
      { "aria-label": "Turns" },
      header,
      found ? found.show(matching) : turns.show(latest),
      queueView(queue),
    );
  }

  function queueView(queue) {
    if (!queue.length) return null;
    const entry = ({ id, text }) => fold(`queued ${id}`, text.slice(0, 200), () => h("p.prose.prompt", text));
    const title = h("h3", plural(queue.length, "queued turn"));
    return h("section.body.queue", { "aria-label": "Queued turns" }, title, queue.map(entry));
  }

  return { view, reload: turns.reload };
}

function turnBadge({ stop_reason: reason, cause }) {
  if (reason === "end_turn") return null;
  return reason === "died" ? badge(...ending(cause)) : badge(reason);
}
