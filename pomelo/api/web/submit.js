/* The form for a new ticket. */

import { act, tell } from "./actions.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { draft } from "./drafts.js";
import { branchField, checkbox, field, select } from "./fields.js";
import { date, page } from "./format.js";
import { address, filterBy } from "./listing.js";
import { live } from "./live.js";
import { resource } from "./resource.js";
import { isCtrlEnter } from "./shortcuts.js";
import { card, empty } from "./widgets.js";

const BLANK = { name: "", prompt: "", check: "", review: false, tools: "", limit: "", land: "", push: false };
const NODES_OWN = "node";

export function submitPage() {
  const offered = resource(() => call("app/projects"));
  const typed = draft("ticket", BLANK);
  const newest = live.fleets[0]?.project; // read once, so that the project does not change while one types
  const branchesOf = new Map(); // by project

  function branches(project) {
    if (!branchesOf.has(project))
      branchesOf.set(
        project,
        resource(() => call("app/branches", { project })),
      );
    return branchesOf.get(project).data;
  }

  async function submit(project, variables) {
    const sent = typed.read();
    const { name, prompt, check, review, tools, limit, push } = sent;
    const land = sent.land.trim() || null;
    const { batch, tickets, notices } = await call("app/submit", {
      project,
      name: "the form",
      tickets: [
        { id: name, prompt, check, review: review || null, allowed_tools: tools, max_cost: limit || undefined },
      ],
      land,
      push: push && Boolean(land),
      variables_of: variables === NODES_OWN ? null : variables,
    });
    typed.forget(sent);
    location.assign(page("morning", { batch, ticket: tickets[0].id }));
    tell(notices);
  }

  function form({ node, projects }) {
    if (!projects.length)
      return empty(`${node} knows no project yet`, "`pom fleet submit FILE` in a project's folder adds it.");
    const { params } = address();
    const named = params.project ?? newest;
    const chosen = projects.find(({ project }) => project === named) ?? (params.project ? null : projects[0]);
    const choice = projects.map(({ project }) => [project, project]);
    const onchange = ({ target }) => filterBy({ project: target.value, variables: null });
    if (!chosen) {
      const others = select([["", ""], ...choice], "", { onchange });
      return h(".body.form", field("Project", others, `${node} has no folder of the project ${named}.`));
    }

    const { project, folder, batches } = chosen;
    const known = branches(project);
    const sources = [
      ...batches.map(({ batch, created_ms }) => [batch, `Those of the batch ${batch} (${date(created_ms)})`]),
      [NODES_OWN, `Those that ${node} was started with`],
    ];
    const [variables] = sources.find(([value]) => value === params.variables) ?? sources[0];
    const text = (name, props) =>
      h("input", { type: "text", autocomplete: "off", spellcheck: "false", ...typed.bind(name), ...props });
    const land = typed.read().land.trim();
    const start = land ? "It starts from the branch that it lands on" : `It starts from ${known?.current ?? "HEAD"}`;

    function onsubmit(event) {
      event.preventDefault();
      act("submit", () => submit(project, variables));
    }

    // Enter in a field of one line would start an agent on half a ticket.
    function onkeydown(event) {
      if (event.key !== "Enter" || event.isComposing) return;
      if (isCtrlEnter(event)) event.currentTarget.requestSubmit();
      if (isCtrlEnter(event) || event.target.matches("input")) event.preventDefault();
    }

    return h(
      "form.body.form",
      { onsubmit, onkeydown },
      field("Project", select(choice, project, { onchange }), `${start}, in ${folder}.`),
      field("Prompt", h("textarea", { rows: 6, required: "", ...typed.bind("prompt") })),
      field(
        "Id",
        text("name", { required: "", maxlength: 200 }),
        "It names the ticket and its branch, and has to be new in the project.",
      ),
      field("Check", text("check"), "A shell command that the work has to pass. It may be left empty."),
      checkbox("Have a second agent review the work", typed.bind("review")),
      field("Allowed tools", text("tools"), "These need no approval, as in: Bash(pytest:*), WebFetch"),
      field("Cost limit", text("limit"), "The ticket fails once it has spent this much, as in: $5"),
      branchField("Land on", typed.bind("land"), known, "If this is empty, the work stays on the ticket's own branch."),
      land && checkbox("Push to origin", typed.bind("push")),
      field(
        "Variables and login",
        select(sources, variables, { onchange: ({ target }) => filterBy({ variables: target.value }) }),
        "A browser has no shell. These decide the PATH of the agent and its check, and which account pays.",
      ),
      h(
        ".row",
        { key: "send" },
        h("button.primary", { disabled: !live.connected }, "Submit"),
        h("span.muted.small", "or Ctrl-Enter"),
      ),
    );
  }

  return { title: "New ticket", kind: "narrow", view: () => card("New ticket", null, offered.show(form)) };
}
