"""Dialogs that stop a turn and fire no hook. Only Claude's status and its screen show them."""

from pomelo.agents.claude import keys, screens
from pomelo.core import wire
from pomelo.core.durations import now_ms
from pomelo.core.errors import PomeloError
from pomelo.sessions import approvals
from pomelo.workers.host import turns
from pomelo.workers.host.agent import Agent, spawn

TICKS = 2  # the dialog of a permission shows a moment before its hook arrives
CLOSING_MS = 15_000  # for which an answered dialog may still show on a busy machine


def tick(agent: Agent) -> None:
    """Once a second: makes a request of a dialog that stays, or closes it if nobody is there to answer."""
    withdraw_closed(agent)
    asking = any(request.kind == "agent" for request in agent.session.requests)
    if not agent.reader or asking or agent.interrupting or not agent.is_in_dialog() or _is_closing(agent):
        agent.dialog_ticks = 0
        return
    agent.dialog_ticks += 1
    if agent.dialog_ticks < TICKS:
        return
    agent.dialog_ticks = 0
    asked = screens.dialog_request(agent.terminal.text())
    if agent.declines_requests:
        decline(agent, asked["screen"])
    else:
        turns.catch_up(agent)
        approvals.open_request(agent.machine, "agent", wire.DIALOG, asked)
        agent.save()


def _is_closing(agent: Agent) -> bool:
    """Whether the dialog that shows was there before a hook's last answer, and so is the one that it decided."""
    opened_ms: int = agent.status().get("statusUpdatedAt", 0)
    return opened_ms <= agent.hook_answered_ms and now_ms() - agent.hook_answered_ms < CLOSING_MS


def withdraw_closed(agent: Agent) -> None:
    """Ends the request of a dialog that has gone, or that another has replaced."""
    for request in list(agent.session.requests):
        if request.tool_name != wire.DIALOG or request.kind != "agent":
            continue
        if not agent.is_in_dialog() or not screens.is_same_dialog(request.tool_input["screen"], agent.terminal.text()):
            approvals.withdraw(agent.machine, request)
            agent.save()


async def select(agent: Agent, request: wire.Permission, answer: str) -> None:
    """Moves the dialog's mark to that choice, so that Enter picks it."""

    def is_over() -> bool:
        withdraw_closed(agent)
        return request not in agent.session.requests or not screens.keys_to_choice(agent.terminal.text(), answer)

    agent.terminal.write(screens.keys_to_choice(agent.terminal.text(), answer))
    if not await agent.until(is_over, turns.LAG_S, 0.02):
        raise PomeloError(f"cannot select {answer!r}; answer in `pom agent attach {agent.session.handle} --take`")


def accept(agent: Agent) -> None:
    agent.terminal.write(keys.ENTER)


def decline(agent: Agent, text: str) -> None:
    """Closes the dialog. If Claude ends the turn for that, the turn fails with the dialog's text."""
    agent.terminal.write(keys.ESCAPE)
    if agent.reader:
        agent.reader.failure = wire.TurnError(code="dialog_declined", message=f"a dialog was declined: {text}")
        spawn(turns.after_escape(agent))
