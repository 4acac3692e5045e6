"""The process that replaces a killed supervisor.

It is a shell that waits for the end of a pipe from the supervisor, and then becomes a supervisor itself. Meanwhile it
holds copies of the lock, the listening sockets and the vault, so a kill refuses no caller and loses no environment.
"""

import json
import subprocess
from dataclasses import asdict, dataclass

from pomelo.core.settings import SUPERVISOR, Home

FLAG = "--inherit"


@dataclass
class Inheritance:
    """The descriptors that a supervisor leaves to the next one, and the id that its home had."""

    lock: int
    vault: int | None
    sockets: dict[str, int]
    home_id: str = ""

    @classmethod
    def parse(cls, text: str) -> "Inheritance":
        return cls(**json.loads(text))

    def descriptors(self) -> list[int]:
        found = [self.lock, *self.sockets.values()]
        if self.vault is not None:
            found.append(self.vault)
        return found


class Standby:
    def __init__(self, home: Home, python: str, inheritance: Inheritance, arguments: list[str]) -> None:
        successor = home.command(SUPERVISOR, FLAG, json.dumps(asdict(inheritance)), *arguments, python=python)
        with open(home.logs / "supervisor.log", "ab") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", 'read -r _; exec "$@"', "pom-standby", *successor],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=inheritance.descriptors(),
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def dismiss(self) -> None:
        """Ends it before its pipe closes, so that it takes nothing over."""
        self._process.kill()
        self._process.communicate()
