"""Watching a new Claude Code until it takes prompts, through whatever dialog it shows first."""

import asyncio
import time

from pomelo.agents.claude import binary, dialogs, keys, mcp_log
from pomelo.workers.host.agent import Agent

START_TIMEOUT_S = 60
UNKNOWN_DIALOG_S = 4
HOOKS_TIMEOUT_S = 10
NO_STATUS_FILE_S = 2
CONNECT_TIMEOUT_S = 35  # Claude itself gives a server up after 30 s
CONNECT_BEGINS_S = 3
NO_HOOKS = "Claude Code runs none of Pomelo's hooks; its managed settings may forbid them"
# Claude stores trust by rewriting one file, and loses answers that come at the same time.
_answering = asyncio.Lock()


async def watch(agent: Agent, servers: list[str]) -> str | None:
    """Returns once it is idle or gone, or with the reason why it never will be. `servers` are the added MCP servers."""
    session = agent.session
    deadline = time.monotonic() + START_TIMEOUT_S
    screen, shown_at, hooked_at, idle_at = "", time.monotonic(), 0.0, 0.0
    while session.alive and not agent.ending:
        now, status = time.monotonic(), agent.status()
        hooked_at = hooked_at or now * agent.hooks_work
        idle_at = idle_at or now * (status.get("status") == "idle")
        if hooked_at and (idle_at or (not status and now - hooked_at > NO_STATUS_FILE_S)):
            await _await_servers(agent, servers)
            return _ready(agent, str(status.get("version", "")))
        if idle_at and now - idle_at > HOOKS_TIMEOUT_S:
            return NO_HOOKS
        if (shown := agent.terminal.text()) != screen:
            screen, shown_at = shown, now
        dialog = None if status or hooked_at else dialogs.recognise(screen)
        if dialog == dialogs.TRUST:
            await _at_trust_prompt(agent)
            deadline, shown_at = time.monotonic() + START_TIMEOUT_S, time.monotonic()
        elif dialog:
            return dialog
        elif now > deadline or (screen.strip() and now - shown_at > UNKNOWN_DIALOG_S and "nter to" in screen):
            return f"Claude Code stopped at an unknown screen; run `claude` there once. {last_words(agent)}"
        await agent.until(lambda: agent.hooks_work and not hooked_at, 0.004 if hooked_at else 0.02)  # noqa: B023
    return None


def last_words(agent: Agent) -> str:
    lines = [" ".join(line.split()) for line in agent.terminal.text().splitlines() if any(map(str.isalnum, line))]
    return f"It shows: {' | '.join(lines[-4:])[:400]}" if lines else ""


async def _await_servers(agent: Agent, servers: list[str]) -> None:
    """Claude would begin a turn without the tools of an MCP server that is still connecting."""

    def have_begun() -> bool:
        return set(servers) <= mcp_log.states(agent.run_folder).keys()

    def have_ended() -> bool:
        return "connecting" not in mcp_log.states(agent.run_folder).values()

    if servers:
        await agent.until(have_begun, CONNECT_BEGINS_S, poll=0.02)
        await agent.until(have_ended, CONNECT_TIMEOUT_S, poll=0.02)


def _ready(agent: Agent, version: str) -> str | None:
    agent.unfit_for_policy = binary.unfit_for_policy(version) or agent.unfit_for_policy
    if agent.session.had_policy and agent.unfit_for_policy:
        return agent.unfit_for_policy
    if agent.session.state in ("starting", "needs_trust"):
        agent.machine.note("Ready", "idle")
        agent.save()
    return None


async def _at_trust_prompt(agent: Agent) -> None:
    def answered() -> bool:
        return dialogs.recognise(agent.terminal.text()) != dialogs.TRUST

    if not agent.trust and agent.session.state != "needs_trust":
        agent.machine.note("NeedsTrust", "needs_trust")
        agent.save()
    await agent.until(lambda: agent.trust or answered(), None, poll=0.5)
    if agent.trust and not answered():
        async with _answering:
            await _choose_yes(agent)
            asked = agent.terminal.text()
            await agent.until(lambda: not dialogs.is_same(asked, agent.terminal.text()), 5, poll=0.01)
        agent.machine.announce("folder_trusted", holder=agent.session.holder, folder=agent.workspace.path, via="dialog")
    if agent.session.state == "needs_trust" and answered():
        agent.machine.note("Trusted", "starting")
        agent.save()


async def _choose_yes(agent: Agent) -> None:
    """The dialog redraws just after it opens and falls back to No, so Enter waits until Yes has stayed selected."""

    def on_yes() -> bool:
        return dialogs.trust_is_selected(agent.terminal.text())

    for _ in range(20):
        if not on_yes():
            agent.terminal.write(keys.DOWN)
        if await agent.until(on_yes, 1, poll=0.01) and not await agent.until(lambda: not on_yes(), 0.25, poll=0.01):
            return agent.terminal.write(keys.ENTER)
    return None
