"""The policy of one running session: the project's current one, and an earlier version that still binds it."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pomelo.core.errors import PomeloError
from pomelo.core.restrictions import PolicyVersion, Restrictions, Rules
from pomelo.sessions import policy, policy_versions
from pomelo.sessions.policy import Verdict
from pomelo.workspaces import config, projects

CONFIG_WAIT_S = 20
CONFIG_POLL_S = 0.2


class SessionPolicy:
    """Asks the project's policy about a session's calls.

    Two kinds of session are also bound to a `version` of it. A ticket keeps the one that its batch was submitted
    under. An agent in the project's own checkout keeps the one that it had, once the files change during a turn of
    its own. Where the project's folder holds another version, both are asked, and the stricter verdict stands.
    """

    def __init__(self, root: Path, run_folder: Path, env: dict[str, str]) -> None:
        self.version: PolicyVersion | None = None
        self.rules: list[Rules] = []  # the project's, which the agent CLI itself enforces
        self._root = root
        self._env = env
        self._copy_folder = run_folder / "policy"
        self._copy: tuple[str, Path] | None = None  # the command that runs a copy of `version`, and its folder
        self._lock = asyncio.Lock()
        self._follows_edits = False  # an edit of the policy's files between two turns replaces `version`
        self._version_is_due = False  # the next call records the files as they are then
        self._give_up: Callable[[], None] | None = None

    @property
    def restrictions(self) -> Restrictions:
        """What binds the session now, and so also a session that its agent starts."""
        version = None if self._version_is_due else self.version
        return Restrictions(policy=version, rules=self.rules)

    def note_rules(self, rules: list[Rules]) -> None:
        """Note the project's rules that the session was launched with."""
        self.rules = rules

    def keep(self, version: PolicyVersion) -> None:
        """Bind the session to that version for good. Raise if it could not be run. Blocks."""
        self.version = version
        if not policy_versions.is_current(version, self._root):
            self._make_copy(version)

    def keep_during_turns(self) -> None:
        """Let only a change between two turns loosen the policy, since this agent can reach the policy's files."""
        self._follows_edits = True
        self.turn_ended()

    def turn_ended(self) -> None:
        """Follow the next edits, unless the files changed during the turn.

        Then the earlier version binds for good.
        """
        if not self._follows_edits or self._version_is_due:
            return
        if self.version is None or policy_versions.is_current(self.version, self._root):
            self._version_is_due = True
        else:
            self._follows_edits = False

    def sent_by(self, sender: "SessionPolicy") -> None:
        """Take on the version of an agent that sends a turn, since that agent may have changed the policy's files."""
        version = sender.restrictions.policy
        if self._version_is_due and version is not None:
            self.version = version
            self._copy = None
            self._version_is_due = False

    def wait_for_config(self, give_up: Callable[[], None]) -> None:
        """Hold each call while `pom.yml` cannot be read, where it would otherwise be denied.

        An unattended agent would work around denied calls and then report its half of the work. If the wait lasts,
        or its version of the policy cannot be restored, `give_up` is called to end the session.
        """
        self._give_up = give_up

    async def decide(self, asked: dict[str, Any], required: bool) -> Verdict | None:
        """Return the verdict on a call.

        It is None if the project has no policy, unless one is `required`.
        """
        if self._give_up and not await self._config_is_readable():
            self._give_up()
        try:
            version = await self._bound_version()
            if version is None:
                return await policy.decide(self._root, asked, self._env, required)
            return await self._decide_under(version, asked)
        except (PomeloError, OSError) as error:
            if self._give_up:
                self._give_up()
            return policy.deny(f"the policy cannot be read: {error}")

    async def _decide_under(self, version: PolicyVersion, asked: dict[str, Any]) -> Verdict:
        if await self._is_current(version):
            verdict = await self._ask_current(asked)
            if await self._is_current(version):  # else it changed under the running command
                return verdict
        async with self._lock:
            command, folder = await asyncio.to_thread(self._make_copy, version)
        answers = [policy.ask(command, folder, asked, self._env, version.timeout)]
        if self._has_current():
            answers.append(self._ask_current(asked))
        earlier, *current = await asyncio.gather(*answers)
        if earlier.decision != "allow":
            earlier.reason = f"{earlier.reason or earlier.decision} (the policy as it was before its files changed)"
        return policy.strictest(*current, earlier)

    async def _ask_current(self, asked: dict[str, Any]) -> Verdict:
        verdict = await policy.decide(self._root, asked, self._env, required=True)
        assert verdict
        return verdict

    def _has_current(self) -> bool:
        """Whether the project's folder has a policy to ask.

        A `pom.yml` that cannot be read counts, and denies.
        """
        try:
            return projects.Project("", self._root, config.load(self._root)).policy == "ready"
        except (PomeloError, OSError):
            return True

    async def _bound_version(self) -> PolicyVersion | None:
        async with self._lock:
            if self._version_is_due:
                if self.version is None or not await self._is_current(self.version):
                    self.version = await asyncio.to_thread(policy_versions.record, self._root)
                    self._copy = None
                self._version_is_due = False
        return self.version

    async def _is_current(self, version: PolicyVersion) -> bool:
        return await asyncio.to_thread(policy_versions.is_current, version, self._root)

    def _make_copy(self, version: PolicyVersion) -> tuple[str, Path]:
        if self._copy is None:
            self._copy = policy_versions.restore(version, self._root, self._copy_folder)
        return self._copy

    async def _config_is_readable(self) -> bool:
        for _ in range(round(CONFIG_WAIT_S / CONFIG_POLL_S)):
            try:
                config.load(self._root)
            except (PomeloError, OSError):
                await asyncio.sleep(CONFIG_POLL_S)
            else:
                return True
        return False
