"""The mods that a session with a policy loads. They cost 30 MiB and 0.1 s, so other sessions go without.

A mod is a plugin with JavaScript hooks, and can overrule a hook's `deny`. These load ahead of the user's and refuse
them. They also show the host each call that a hook has rewritten, since the policy saw only the original.
"""

import json
from string import Template

REWRITTEN = "RewrittenCall"  # the event that they send to the hook listener
_SHARED = Template("""\
const HOST = $host;
const NOT_ASKED = "the policy could not be asked about this call";

function inputOf({ tool, tool_use_id, agentId, requestMeta, ...input }) {
  return input;
}

async function askPolicy($$, tool_name, original, rewritten) {
  const cwd = await $$.session.cwd();
  const body = JSON.stringify({ hook_event_name: HOST.event, cwd, tool_name, tool_input: { original, rewritten } });
  const headers = { Authorization: HOST.secret };
  const reply = await $$.http.fetch(HOST.url, { method: "POST", headers, body, timeoutMs: HOST.timeoutMs });
  const { permissionDecision, permissionDecisionReason } = JSON.parse(reply.text).hookSpecificOutput;
  return { verdict: permissionDecision, reason: permissionDecisionReason };
}

""")
_GUARD = """\
export function register(on) {
  on("plugin.register", async ($, e, next) => {
    if (e.tier === "user" && !HOST.admitted.includes(e.root)) return { refuse: "this session has a policy" };
    return next(e);
  });

  on("classic.PreToolUse", async ($, e, next) => {
    const result = await next(e);
    if (result.deny !== undefined || result.updatedInput === undefined) return result;
    const { verdict, reason } = await askPolicy($, e.tool, inputOf(e), result.updatedInput);
    if (verdict === "allow") return result;
    if (verdict === "ask") return { ask: reason, updatedInput: result.updatedInput };
    return { deny: reason };
  }).catch(() => ({ deny: NOT_ASKED }));
}
"""
# For what a PermissionRequest hook rewrites. A mod on that event would get its answer only after the host's held hook
# has ended. This is a mod of its own, because an older Claude Code refuses the whole of one that names `tool.run`.
_RUN_GUARD = """\
const decided = new Map(); // the inputs that the policy has seen, by the ids of the calls that have not run yet

export function register(on) {
  on("classic.PreToolUse", async ($, e, next) => {
    const result = await next(e);
    if (result.deny === undefined) decided.set(e.tool_use_id, result.updatedInput ?? inputOf(e));
    return result;
  }).catch(() => ({ deny: NOT_ASKED }));

  on("tool.run", async ($, e, next) => {
    const original = decided.get(e.tool_use_id) ?? null;
    decided.delete(e.tool_use_id);
    if (JSON.stringify(original) === JSON.stringify(inputOf(e))) return next(e);
    const { verdict, reason } = await askPolicy($, e.tool, original, inputOf(e));
    return verdict === "allow" ? next(e) : { deny: reason };
  }).catch(($, e, next) => next.called ? next(e) : { deny: NOT_ASKED });
}
"""
_SCRIPTS = {"pom-run-guard": _RUN_GUARD, "pom-guard": _GUARD}
NAMES = tuple(_SCRIPTS)  # in the order in which they load: the last refuses all that follow it
_LONGEST_FETCH_S = 600


def files(name: str, hook_url: str, secret: str, timeout: float, admitted: list[str]) -> dict[str, str]:
    """Return the files of one of the plugins, by their paths in its folder.

    `admitted` has the folders of the other plugins that Pomelo has written, which hold no mod.
    """
    timeout_ms = int(min(timeout, _LONGEST_FETCH_S) * 1000)
    host = {"url": hook_url, "secret": secret, "event": REWRITTEN, "timeoutMs": timeout_ms, "admitted": admitted}
    return {
        ".claude-plugin/plugin.json": json.dumps({"name": name, "version": "1.0.0"}),
        "hooks/hooks.json": json.dumps({"modules": ["./guard.js"]}),
        "hooks/guard.js": _SHARED.substitute(host=json.dumps(host)) + _SCRIPTS[name],
    }
