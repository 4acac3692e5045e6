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
    """A supervisor's standby process. There is none until `renew`."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._process: subprocess.Popen[bytes] | None = None
        self._is_wanted = False

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def is_missing(self) -> bool:
        """Whether there should be a standby, and there is none."""
        if not self._is_wanted:
            return False
        return self._process is None or self._process.poll() is not None

    def renew(self, python: str, inheritance: Inheritance, arguments: list[str]) -> None:
        """Start a standby in place of the present one. As a supervisor it will have that interpreter and arguments."""
        self.dismiss()
        self._is_wanted = True
        successor = self._home.command(SUPERVISOR, FLAG, json.dumps(asdict(inheritance)), *arguments, python=python)
        with open(self._home.logs / "supervisor.log", "ab") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", 'read -r _; exec "$@"', "pom-standby", *successor],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=inheritance.descriptors(),
                start_new_session=True,
            )

    def dismiss(self) -> None:
        """End the standby before its pipe closes, so that it takes nothing over."""
        self._is_wanted = False
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None
