/* When each node had which ticket. */

import { h } from "./dom.js";
import { count, duration, tone } from "./format.js";
import { card } from "./widgets.js";

const MOST_SPANS = 600;
const MOST_LABELLED = 10; // tracks of one node

/** `link(ticket)` gives the props of a link to it. */
export function timeline(tickets, nowMs, link) {
  const all = tickets
    .filter((ticket) => ticket.spans)
    .flatMap((ticket) =>
      ticket.spans.map(({ node, started_ms, ended_ms }, place) => {
        const state = place === ticket.spans.length - 1 ? ticket.state : "earlier";
        return { ticket, node, state, from: started_ms, to: ended_ms ?? nowMs };
      }),
    );
  if (!all.length) return null;
  const spans = all
    .sort((a, b) => a.to - b.to)
    .slice(-MOST_SPANS)
    .sort((a, b) => a.from - b.from);
  const [start, end] = [spans[0].from, Math.max(...spans.map(({ to }) => to))];
  const share = (ms) => `${((100 * ms) / Math.max(end - start, 1)).toFixed(2)}%`;

  function lane([node, own]) {
    const ends = [];
    for (const span of own) {
      const free = ends.findIndex((taken) => taken <= span.from);
      span.track = free < 0 ? ends.length : free;
      ends[span.track] = span.to;
    }
    const thin = ends.length > MOST_LABELLED;
    const [height, pitch] = thin ? [4, 5] : [18, 21];
    const bar = ({ ticket, state, from, to, track }) => {
      const style = `left: ${share(from - start)}; width: ${share(to - from)}; top: ${3 + track * pitch}px; height: ${height}px`;
      const title = `${ticket.id}: ${state}, ${duration(to - from)}`;
      // The table has the same links, so the keyboard skips these.
      return h(
        "a",
        { ...link(ticket), key: `${ticket.id} ${from}`, class: tone(state), style, title, tabindex: -1 },
        to - from > (end - start) / 25 && ticket.id,
      );
    };
    const tracks = h(".tracks", { class: thin && "thin", style: `height: ${3 + ends.length * pitch}px` }, own.map(bar));
    return h(".lane", { key: node }, h("span.strong.clip", { title: node }, node), tracks);
  }

  const clock = (ms) => h("span", new Date(ms).toLocaleTimeString());
  const axis = h(".lane", h("span"), h(".axis.muted.small", [start, (start + end) / 2, end].map(clock)));
  const cut = all.length > spans.length && h("span.muted.small", `The last ${MOST_SPANS} of ${count(all.length)}`);
  const lanes = [...Map.groupBy(spans, ({ node }) => node)].sort(([a], [b]) => a.localeCompare(b));
  return card("Timeline", cut, h(".body", lanes.map(lane), axis));
}
