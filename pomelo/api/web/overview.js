/* Everything at a glance, with what needs a person first. */

import { fleetItem, scenarioItem } from "./batches.js";
import { h } from "./dom.js";
import { compact, count, page, plural, tokens } from "./format.js";
import { exactFirst, paging, searchBox, wanted } from "./listing.js";
import { live } from "./live.js";
import { allNeeds } from "./needs.js";
import { inOrder, matches, sessionTable } from "./sessions.js";
import { badge, bar, card, empty, pager, stats } from "./widgets.js";

const BATCHES_SHOWN = 4;

export function overviewPage() {
  const [needPages, sessionPages, workspacePages] = [pager(10), paging(50), pager(24)];

  function sessions(all) {
    if (!all.length) return card("Sessions", null, empty("No sessions yet", "`pom agent start BRANCH` starts one."));
    const text = wanted();
    const matching = inOrder(text ? all.filter((session) => matches(session, text)) : all);
    const found = exactFirst(matching, ({ handle, workspace }) => [handle, workspace]);
    const rows = found.length ? sessionTable(sessionPages.of(found)) : empty("No session matches");
    return card("Sessions", searchBox("Filter sessions"), rows, sessionPages.footer(found.length));
  }

  function workspaces(alive) {
    const used = alive.map(({ project, workspace, node }) => ({ project, name: workspace, node }));
    const all = [...new Map([...live.workspaces, ...used].map((one) => [`${one.project}:${one.name}`, one])).values()];
    const chip = ({ project, name, node }) =>
      h(
        "a.clip",
        { href: page("workspace", { project, name }), title: `${project} on ${node}` },
        name,
        live.projects.length > 1 && h("span.muted", ` ${project}`),
      );
    const chips = all.length ? h(".row.chips", workspacePages.of(all).map(chip)) : h("p.empty", "None yet");
    return card("Workspaces", h("span.muted", count(all.length)), chips, workspacePages.more(all));
  }

  function view() {
    const [all, needs] = [[...live.sessions.values()], allNeeds()];
    const alive = all.filter((session) => session.alive);
    const working = alive.filter((session) => session.running && session.state !== "awaiting_input");
    const batches = (title, name, items, item) =>
      items.length > 0 &&
      card(title, h("a.link.small", { href: page(name) }, "All"), h(".items", items.slice(0, BATCHES_SHOWN).map(item)));
    return [
      stats(
        ["Needs you", h("span", { class: needs.length ? "tone wait" : null }, count(needs.length))],
        ["Working", count(working.length), `of ${plural(alive.length, "session")}`],
        ["Nodes up", count(live.nodes.filter((node) => node.alive).length), `of ${live.nodes.length}`],
        ["Tokens", compact(alive.reduce((sum, session) => sum + tokens(session.usage), 0)), "in live sessions"],
      ),
      h(
        ".columns",
        h(
          ".stack",
          needs.length > 0 &&
            h(
              "section.stack",
              { "aria-label": "Needs you" },
              needPages.of(needs).map((need) => need.view()),
              needPages.more(needs),
            ),
          sessions(all),
        ),
        h(
          ".stack",
          nodes(alive),
          batches("Fleets", "fleets", live.fleets, fleetItem),
          batches("Scenarios", "scenarios", live.scenarios, scenarioItem),
          workspaces(alive),
        ),
      ),
    ];
  }

  return { title: "Overview", view };
}

function nodes(alive) {
  const byNode = Map.groupBy(alive, (session) => session.node);
  const item = (node) => {
    const here = byNode.get(node.name) ?? [];
    const running = here.filter((session) => session.running).length;
    const state = !node.alive ? "down" : node.draining ? "draining" : "up";
    return h(
      "li",
      { key: node.name },
      h(".row", h("span.grow.clip.strong", node.name), badge(state)),
      bar({ running, idle: here.length - running }, Math.max(node.capacity, here.length)),
      h(
        "p.muted.small",
        `${here.length} of ${plural(node.capacity, "session")} · ${plural(node.queued, "task")} queued`,
      ),
    );
  };
  return card("Nodes", null, h("ul.items", live.nodes.map(item)));
}
