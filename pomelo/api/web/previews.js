/* What a call that waits for approval would do to its file, as the file is on the session's node. */

import { call } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { live } from "./live.js";
import { resource } from "./resource.js";
import { diff } from "./texts.js";
import { CHANGE_FIELDS, fileName, pathOf, toolInput } from "./tools.js";
import { notice } from "./widgets.js";

const previews = new Map(); // by the request's id

/** `view()` draws the call, once `ready()`. `verify()` throws if the file is no longer as it was drawn. */
export function previewOf(session, request) {
  if (!previews.has(request.id)) {
    const open = new Set([...live.sessions.values()].flatMap(({ requests }) => requests.map(({ id }) => id)));
    for (const id of previews.keys()) if (!open.has(id)) previews.delete(id);
    previews.set(request.id, (CHANGE_FIELDS.has(request.tool_name) ? filePreview : inputPreview)(session, request));
  }
  return previews.get(request.id);
}

function inputPreview({ folder }, { tool_name: tool, tool_input: input }) {
  const drawn = toolInput(tool, input, folder);
  return { view: () => drawn, ready: () => true, verify() {} };
}

function filePreview({ project, handle, folder }, { id, tool_name: tool, tool_input: input }) {
  async function load() {
    try {
      const found = await call("app/preview", { project, handle, request: id });
      const change = changeView(found, pathOf(input), folder);
      return {
        version: `${found.path} ${found.exists} ${found.digest}`,
        drawn: toolInput(tool, input, folder, change),
      };
    } catch (error) {
      if (error.code === "stale") throw error; // someone has answered, and the card is about to go
      const warning = notice("bad", h("b", "What the file would lose cannot be shown: "), error.message);
      return { version: error.message, drawn: [warning, toolInput(tool, input, folder)] };
    }
  }

  const shown = resource(load);
  const reading = toolInput(tool, input, folder, h("p.muted", { role: "status" }, "Reading the file…"));

  async function verify() {
    const seen = shown.data.version;
    shown.data = await load();
    if (shown.data.version !== seen) throw new Error("The file has changed, so nothing was allowed. Look at it again.");
  }

  return { view: () => shown.data?.drawn ?? reading, ready: () => Boolean(shown.data), verify };
}

function changeView({ path, exists, lines }, named, folder) {
  const amount = (mark) => plural(lines.filter((line) => line[0] === mark).length, "line");
  const summary = exists ? `Removes ${amount("-")} and adds ${amount("+")}.` : `Creates the file with ${amount("+")}.`;
  return [
    path !== named && notice("wait", "That name leads to ", fileName(path, folder)),
    h("p.small", summary),
    lines.length > 0 && diff(lines),
  ];
}
