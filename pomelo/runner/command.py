"""What to run, where, and with which variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pomelo.core.settings import SECRET_VARIABLES

# Set for a project's commands and all that they start. Its value stands for their owner.
COMMAND_MARK = "POM_COMMAND"
# A stack that was started from a git hook inherits these, and they would point every git call at one repository.
GIT_LOCATION_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
)


@dataclass(frozen=True)
class Command:
    """A program with its arguments, the folder that it runs in, and its whole environment.

    A `folder` of None is the caller's own working directory.
    """

    argv: Sequence[str]
    folder: str | Path | None
    env: Mapping[str, str]

    @classmethod
    def shell(cls, line: str, folder: str | Path, env: Mapping[str, str]) -> "Command":
        """Return the command for a shell line that a project wrote. It gets none of Pomelo's own secrets."""
        return cls(["/bin/sh", "-c", line], folder, child_environment(env))

    def command_line(self) -> list[str]:
        """Return the words that are executed.

        Every way of running a command asks here, so this is the one place in which to wrap it in another program.
        """
        return list(self.argv)


def child_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` without Pomelo's own secrets and without the variables that pin git to one repository."""
    withheld = (*SECRET_VARIABLES, *GIT_LOCATION_VARIABLES)
    return {name: value for name, value in env.items() if name not in withheld}


def never() -> bool:
    """The default for `is_unwanted`: a command that nobody can cancel."""
    return False
