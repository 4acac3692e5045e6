"""The mod that a session with a policy loads. It costs 30 MiB and 0.1 s, so other sessions go without.

A mod is a plugin with JavaScript hooks, and can overrule a hook's `deny`. This one loads ahead of the user's and
refuses them. It also shows the host each call that a hook has rewritten, since the policy saw only the original.
"""

import json
from string import Template

NAME = "pom-guard"
REWRITTEN = "RewrittenCall"  # the event that it sends to the hook listener
_SCRIPT = Template("""\
const HOST = $host;

export function register(on) {
  on("plugin.register", async ($$, e, next) => e.tier === "user" ? { refuse: "this session has a policy" } : next(e));

  on("classic.PreToolUse", async ($$, e, next) => {
    const result = await next(e);
    if (result.deny !== undefined || result.updatedInput === undefined) return result;
    const { tool, tool_use_id, ...original } = e;
    const tool_input = { original, rewritten: result.updatedInput };
    const body = JSON.stringify({ hook_event_name: HOST.event, tool_name: tool, tool_use_id, tool_input });
    const headers = { Authorization: HOST.secret };
    const reply = await $$.http.fetch(HOST.url, { method: "POST", headers, body, timeoutMs: HOST.timeoutMs });
    const { permissionDecision, permissionDecisionReason } = JSON.parse(reply.text).hookSpecificOutput;
    if (permissionDecision === "allow") return result;
    if (permissionDecision === "ask") return { ask: permissionDecisionReason, updatedInput: result.updatedInput };
    return { deny: permissionDecisionReason };
  }).catch(() => ({ deny: "the policy could not be asked about this call" }));
}
""")
_LONGEST_FETCH_S = 600


def files(hook_url: str, secret: str, timeout: float) -> dict[str, str]:
    """Return the plugin's files, by their paths in its folder."""
    timeout_ms = int(min(timeout, _LONGEST_FETCH_S) * 1000)
    host = {"url": hook_url, "secret": secret, "event": REWRITTEN, "timeoutMs": timeout_ms}
    return {
        ".claude-plugin/plugin.json": json.dumps({"name": NAME, "version": "1.0.0"}),
        "hooks/hooks.json": json.dumps({"modules": ["./guard.js"]}),
        "hooks/guard.js": _SCRIPT.substitute(host=json.dumps(host)),
    }
