"""A program that Pomelo hosts in a terminal for a person, and cannot drive."""

import shutil
from dataclasses import dataclass

from pomelo.agents.conversation import Conversation, Events, HostedSession, Launch, Prompt, Reply, Screen
from pomelo.agents.terminal import Terminal
from pomelo.core import wire
from pomelo.core.errors import PomeloError
from pomelo.runner.command import Command

_REFUSAL = "only a person can drive this program"


def prepare(name: str, folder: str, env: dict[str, str]) -> Launch:
    """Return the launch of the program with that name. Blocks."""
    program = shutil.which(name, path=env.get("PATH"))
    if program is None:
        raise PomeloError(f"{name} is not on PATH")
    return _UndrivenLaunch(Command([program], folder, env))


@dataclass(frozen=True)
class _UndrivenLaunch:
    command: Command

    def open(self, command: Command, hosted: HostedSession, events: Events) -> Conversation:
        return _UndrivenConversation(Terminal(command, events.exited))


class _UndrivenConversation(Conversation):
    """A screen and nothing more: it has no turns and no requests.

    The guard rails keep sends away from it.
    """

    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal

    @property
    def process(self) -> Terminal:
        return self.terminal

    @property
    def screen(self) -> Screen:
        return self

    def before_keys(self) -> None:
        pass

    def press(self, pressed: bytes) -> None:
        self.terminal.write(pressed)

    async def submit(self, prompt: Prompt) -> None:
        raise PomeloError(_REFUSAL)

    def abandon(self, prompt: Prompt) -> str:
        return _REFUSAL

    async def interrupt(self) -> None:
        raise PomeloError(_REFUSAL)

    def answer(self, request: wire.Permission, reply: Reply) -> None:
        raise PomeloError(_REFUSAL)
