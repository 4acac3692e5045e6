/* A session's turns and tool calls. */

import { call } from "./api.js";
import { h } from "./dom.js";
import { duration, words } from "./format.js";
import { resource } from "./resource.js";
import { gist, toolInput } from "./tools.js";
import { badge, code, empty, folds, notice, usage } from "./widgets.js";

const TURNS_AT_ONCE = 20;
const LONG_PROMPT = 1200;

/** `current` gives the session as it is now. */
export function turnList(target, current) {
  const fold = folds();
  const whole = new Map();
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
    if (!item.truncated) return code(item.result);
    if (!whole.has(turn.turn))
      whole.set(
        turn.turn,
        resource(() => call("agent/read", { ...target, turn: turn.turn, full: true })),
      );
    const full = whole.get(turn.turn);
    const found = full.data?.turns[0].items.find(({ id }) => id === item.id);
    if (full.data && !full.error && found?.result === undefined) full.reload();
    return [code(found?.result ?? item.result), (found ?? item).truncated && h("p.muted.small", "The result goes on.")];
  }

  function toolCall(turn, item) {
    const summary = [h("b", { class: item.is_error ? "bad" : null }, item.name), h("code", gist(item.input))];
    const outcome = () =>
      item.result !== undefined && [h("h3", item.is_error ? "Error" : "Result"), result(turn, item)];
    return fold(item.id, summary, () => [toolInput(item.name, item.input), outcome()], "call");
  }

  function turnView(turn) {
    const took = turn.ended_at && duration(Date.parse(turn.ended_at) - Date.parse(turn.started_at));
    const facts = [`from ${turn.origin}`, took && [" · ", took, " · ", usage(turn.usage), " tokens"]];
    const ending = turn.stop_reason !== "end_turn" && badge(turn.stop_reason);
    const prompt = () => h("p.prose.prompt", turn.prompt);
    return h(
      "article.turn.body",
      { key: turn.turn, "aria-label": `Turn ${turn.turn}` },
      h(".row", h("span.strong", `Turn ${turn.turn}`), h("span.grow.muted.small", facts), ending),
      turn.prompt.length > LONG_PROMPT ? fold(`prompt ${turn.turn}`, turn.prompt.slice(0, 200), prompt) : prompt(),
      turn.items.map((item) => (item.kind === "text" ? h("p.prose", item.text) : toolCall(turn, item))),
      turn.error && notice("bad", `${words(turn.error.code)}: ${turn.error.message}`),
    );
  }

  function view() {
    const more = first > 1 && h("p.empty", h("button", { onclick: earlier }, "Show earlier turns"));
    const list = (all) =>
      all.length ? h(".scroll", { tabindex: 0 }, h("div", more, all.map(turnView))) : empty("No turns yet");
    return h("section.card.turns", { "aria-label": "Turns" }, h("header", h("h2", "Turns")), turns.show(list));
  }

  return { view, reload: turns.reload };
}
