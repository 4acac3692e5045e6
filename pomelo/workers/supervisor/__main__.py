"""Usage: python -m pomelo.workers.supervisor HOME [--detach | --down | [--inherit JSON] [--offered FOLDER...]]

--detach    go into the background, and close stdout once the stack is up
--down      end what a killed supervisor left running
--inherit   take over as a standby (see standby.py)
--offered   run as `pom node`, which takes other people's work for the projects in these folders
"""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass

from pomelo.core import platform, stack
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home
from pomelo.core.supervisor_client import SupervisorClient
from pomelo.workers import serving
from pomelo.workers.supervisor import children, home_files, standby
from pomelo.workers.supervisor.standby import Inheritance
from pomelo.workers.supervisor.supervisor import Supervisor
from pomelo.workers.supervisor.vault import Vault


@dataclass
class Options:
    detach: bool
    down: bool
    inheritance: Inheritance | None
    projects: list[str] | None  # the folders of `pom node`; None for a private stack

    @classmethod
    def parse(cls, words: list[str]) -> "Options":
        projects = None
        if children.NODE_FLAG in words:
            position = words.index(children.NODE_FLAG)
            projects = words[position + 1 :]
            words = words[:position]
        inheritance = None
        if standby.FLAG in words:
            inheritance = Inheritance.parse(words[words.index(standby.FLAG) + 1])
        return cls("--detach" in words, "--down" in words, inheritance, projects)


def _take_home(home: Home, is_node: bool) -> tuple[Inheritance, Vault]:
    """Lock the home for a supervisor that is not a standby.

    A `pom node` that was killed and started again finds its standby in charge, and takes the vault from it.
    """
    home.create()
    entries = {}
    if is_node and stack.is_supervised(home):
        entries = SupervisorClient(home, stack.ANSWER_S).step_down()
    inheritance = Inheritance(home_files.take_lock(home), platform.memory_file("pom-vault"), sockets={})
    with suppress(FileNotFoundError):  # a new home gets its id at the start
        inheritance.home_id = home.id
    vault = Vault(inheritance.vault)
    for reference, secrets in entries.items():
        vault.put(reference, secrets)
    return inheritance, vault


def _handle_signals(supervisor: Supervisor) -> None:
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGCHLD, supervisor.children.reap)
    loop.add_signal_handler(signal.SIGTERM, supervisor.ask_to_shut_down)
    loop.add_signal_handler(signal.SIGINT, supervisor.ask_to_shut_down)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        loop.add_signal_handler(signal.SIGHUP, supervisor.ask_to_shut_down)


async def _supervise(home: Home, options: Options) -> None:
    inheritance = options.inheritance
    if inheritance is None:
        inheritance, vault = _take_home(home, is_node=options.projects is not None)
    elif home_files.is_gone(home, inheritance.home_id):
        children.end_marked(inheritance.home_id)
        return
    else:
        vault = Vault(inheritance.vault)
    os.chdir(home.path)
    supervisor = Supervisor(home, options.projects, inheritance, vault)
    _handle_signals(supervisor)
    all_were_killed = supervisor.is_successor and not supervisor.children.running  # which is done on purpose
    if options.down or all_were_killed:
        await supervisor.shut_down()
        return
    await supervisor.start()
    if options.detach:
        os.dup2(2, 1)  # the caller waits for stdout to close
    await supervisor.run()


def main() -> None:
    options = Options.parse(sys.argv[2:])
    if options.detach:
        if os.fork():
            os._exit(0)
        os.setsid()
    serving.start_logging()
    platform.adopt_orphans()
    platform.raise_file_limit()
    home = Home(sys.argv[1])
    try:
        asyncio.run(_supervise(home, options))
    except PomeloError as error:
        print(error)
        sys.exit(1)
    except OSError as error:
        print(f"the stack cannot run in {home.path}: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
