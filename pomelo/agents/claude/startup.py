"""Watching a new Claude Code until it takes prompts.

No hook tells of the dialogs that it may show first.
"""

import asyncio
import re
import time

from pomelo.agents.claude import binary, hooks, keys, mcp_log
from pomelo.agents.claude.program import Program

START_TIMEOUT_S = 60
UNKNOWN_DIALOG_S = 4
HOOKS_TIMEOUT_S = 10
NO_STATUS_FILE_S = 2
CONNECT_TIMEOUT_S = 35  # Claude itself gives a server up after 30 s
CONNECT_BEGINS_S = 3
_ENTER_HINT = "nter to"  # in "Enter to confirm" and "Press enter to continue"
_TRUST_YES = "yes,(itrustthis|addit)"  # for its folder, and for each further repository of the workspace
_BAD_RULE = re.compile(r'Invalid permission rule (".*?") was skipped: (.*?)\.? (?:[└├]|The values listed)')
_ADVICE = {
    "choosethetextstyle": "Claude Code has not been set up for this user; run `claude` once and answer its questions",
    "selectloginmethod": "Claude Code is not logged in; run `claude auth login`",
    "unabletoconnect": "Claude Code has not been set up and cannot reach its service; run `claude` once to see why",
    "detectedacustomapikey": "Claude Code asks whether to use ANTHROPIC_API_KEY; run `claude` once and answer, "
    "or set ANTHROPIC_AUTH_TOKEN in its place",
    "bypasspermissionsmode": "Claude Code asks to confirm bypassPermissions; run it once in that mode and answer",
    "settingserror": "Claude Code cannot read its settings; run `claude doctor` and mend the file that it names",
    "settingswarning": "Claude Code objects to its settings; run `claude doctor` and mend the file that it names",
}
# Claude stores trust by rewriting one file, and loses answers that come at the same time.
_answering_trust = asyncio.Lock()


class Startup:
    """Owns what the start has shown: whether hooks arrive, and whether this launch can run under a policy."""

    def __init__(self, program: Program, unfit_for_policy: str | None) -> None:
        self.hooks_work = False
        self.unfit_for_policy = unfit_for_policy
        self._program = program
        self._waiter = program.waiter

    def note_first_hook(self) -> None:
        self.hooks_work = True

    async def watch(self) -> None:
        """Report that Claude is ready, or why it never will be.

        Nothing is reported if it ends first.
        """
        program = self._program
        deadline = time.monotonic() + START_TIMEOUT_S
        screen = ""
        shown_at = time.monotonic()
        hooked_at: float | None = None
        idle_at: float | None = None
        while program.session.alive and not program.hosted.is_ending:
            now = time.monotonic()
            status = program.status()
            if hooked_at is None and self.hooks_work:
                hooked_at = now
            if idle_at is None and status.state == "idle":
                idle_at = now

            if hooked_at is not None:
                lacks_status_file = not status.exists and now - hooked_at > NO_STATUS_FILE_S
                if idle_at is not None or lacks_status_file:
                    await self._become_ready(status.version)
                    return
            elif idle_at is not None and now - idle_at > HOOKS_TIMEOUT_S:
                program.events.start_failed(hooks.NO_HOOKS)
                return

            if program.terminal.text() != screen:
                screen = program.terminal.text()
                shown_at = now
            may_show_dialog = not status.exists and hooked_at is None
            if may_show_dialog and asks_for_trust(screen):
                await self._pass_trust_dialog()
                shown_at = time.monotonic()
                deadline = shown_at + START_TIMEOUT_S
            else:
                failure = advice_for(screen) if may_show_dialog else None
                is_stuck = now - shown_at > UNKNOWN_DIALOG_S and _ENTER_HINT in screen
                if failure is None and (is_stuck or now > deadline):
                    failure = self._unknown_screen()
                if failure:
                    program.events.start_failed(failure)
                    return

            if hooked_at is None:
                await self._waiter.until(lambda: self.hooks_work, 0.02)
            else:
                await self._waiter.pause(0.004)

    def _unknown_screen(self) -> str:
        shown = self._program.terminal.last_words()
        return f"Claude Code stopped at an unknown screen; run `claude` there once. {shown}"

    async def _become_ready(self, version: str) -> None:
        await self._until_servers_connect()
        unfit = binary.unfit_for_policy(version)
        if not unfit and self._program.config.may_answer_prompts(self._program.spec.extras.settings or {}):
            unfit = binary.unfit_for_permission_hooks(version)
        self.unfit_for_policy = unfit or self.unfit_for_policy
        self._program.events.ready()

    async def _until_servers_connect(self) -> None:
        """Claude would begin a turn without the tools of an added MCP server that is still connecting."""
        spec = self._program.spec
        added = {*spec.extras.servers, *self._program.project_setup.servers}

        def have_begun() -> bool:
            return added <= mcp_log.states(spec.run_folder).keys()

        def have_ended() -> bool:
            return "connecting" not in mcp_log.states(spec.run_folder).values()

        if added:
            await self._waiter.until(have_begun, CONNECT_BEGINS_S, poll=0.02)
            await self._waiter.until(have_ended, CONNECT_TIMEOUT_S, poll=0.02)

    async def _pass_trust_dialog(self) -> None:
        """Answer yes once a caller has said so, or wait until a person answers in the terminal."""
        program = self._program
        hosted = program.hosted

        def is_answered() -> bool:
            return not asks_for_trust(program.terminal.text())

        if not hosted.trusts_folder:
            program.events.trust_needed()
        await self._waiter.until(lambda: hosted.trusts_folder or is_answered(), None, poll=0.5)
        if hosted.trusts_folder and not is_answered():
            async with _answering_trust:
                await self._choose_yes()
                asked = program.terminal.text()
                await self._waiter.until(lambda: not _is_same_dialog(asked, program.terminal.text()), 5, poll=0.01)
            program.events.trust_given()
        if is_answered():
            program.events.trust_settled()

    async def _choose_yes(self) -> None:
        """The dialog redraws just after it opens and falls back to No, so Enter waits until Yes has stayed selected."""
        terminal = self._program.terminal

        def is_on_yes() -> bool:
            return bool(re.search(rf"❯(\d\.)?{_TRUST_YES}", _squeeze(terminal.text())))

        for _ in range(20):
            if not is_on_yes():
                terminal.write(keys.DOWN)
            if not await self._waiter.until(is_on_yes, 1, poll=0.01):
                continue
            fell_back = await self._waiter.until(lambda: not is_on_yes(), 0.25, poll=0.01)
            if not fell_back:
                terminal.write(keys.ENTER)
                return


def asks_for_trust(screen: str) -> bool:
    return bool(re.search(_TRUST_YES, _squeeze(screen)))


def advice_for(screen: str) -> str | None:
    """Return what to tell the user, if the screen shows a start-up dialog that Pomelo does not answer."""
    bad_rule = _BAD_RULE.search(" ".join(screen.split()))
    if bad_rule:
        return (
            f"Claude Code cannot use the permission rule {bad_rule[1]} ({bad_rule[2]}); "
            "mend it in the project's .claude/settings.json or settings.local.json, or in your own Claude settings"
        )
    squeezed = _squeeze(screen)
    for words, advice in _ADVICE.items():
        if words in squeezed:
            return advice
    return None


def _is_same_dialog(screen: str, other: str) -> bool:
    """Whether two screens show one dialog, whatever is selected in it."""
    return _squeeze(screen).replace("❯", "") == _squeeze(other).replace("❯", "")


def _squeeze(screen: str) -> str:
    return "".join(screen.lower().split())
