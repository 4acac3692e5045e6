"""Deciding a tool call: by the policy, by an answer that was kept for it, or by opening a request."""

from pomelo.agents.conversation import Call, Decision, Reply
from pomelo.core import wire
from pomelo.sessions import approvals, policy
from pomelo.workers.host.running import RunningSession

NOBODY_TO_ASK = "This needs an approval, and nobody is there to give one. Go on without it."


async def ask_policy(running: RunningSession, call: Call) -> Decision | None:
    """Return what the session's policy says of a call, or None if it has none."""
    session = running.session
    question = policy.question(session, running.workspace.path, call.tool_name, call.tool_input)
    verdict = await running.policy.decide(question, session.had_policy)
    if verdict is None:
        return None
    if not session.had_policy and running.under_policy(if_unknown=False):  # it came after the launch, and stays
        running.machine.saw_policy()
        running.save()
    return Decision(verdict.decision, verdict.reason or f"the project's policy says {verdict.decision}")


async def decide(running: RunningSession, call: Call) -> Decision | None:
    """Return whether a call may run, or None if there is no policy."""
    decision = await ask_policy(running, call)
    if decision is None or decision.action != "ask":
        return decision
    if not await running.conversation.show_calls():
        return Decision("deny", "the turn has ended")
    decision = _decide_ask(running, call, decision.reason)
    running.save()
    return decision


def _decide_ask(running: RunningSession, call: Call, reason: str) -> Decision:
    """Decide a call that the policy wants approved.

    With a request, the call is denied until it is made again.
    """
    grant = approvals.spend(running.machine, call.tool_name, call.tool_input, "policy")
    if grant:
        how = f"by {grant.decided_by}: {grant.reason or reason}"
        if grant.scope == "deny":
            return Decision("deny", f"denied {how}")
        return Decision("allow", f"approved {how}")
    if running.person_drives:
        return Decision("ask", reason)
    if running.declines_requests:
        return Decision("deny", f"{reason}. {NOBODY_TO_ASK}")
    request = approvals.open_request(running.machine, "policy", call.tool_name, call.tool_input, reason)
    return Decision("deny", f"pending approval {request.id}: {reason}")


def standing_reply(running: RunningSession, call: Call) -> Reply | None:
    """Return the reply to the agent CLI's own prompt about a call, if nobody needs to be asked."""
    if call.tool_name != wire.QUESTION:
        grant = approvals.spend(running.machine, call.tool_name, call.tool_input, "hook")
        if grant:
            running.save()
            return Reply(allow=grant.scope != "deny", reason=grant.reason)
    if running.declines_requests:
        return Reply(allow=False, reason=NOBODY_TO_ASK)
    return None
