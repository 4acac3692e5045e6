"""Where a node keeps its state, and the variables that change it. The command line imports this: keep it light."""

import os
import re
import sys
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from pomelo.core import platform
from pomelo.core.errors import Invalid

SUPERVISOR = "pomelo.workers.supervisor"
SECRET_VARIABLES = ("POM_TOKEN", "POM_REDIS_URL", "POM_URL", "POME_LLM_API_KEY", "FLOWER_BASIC_AUTH")
MAX_PROMPT_BYTES = 1024 * 1024


class Home:
    """One node's state folder, `POM_HOME`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.logs = self.path / "logs"
        self.scratch_mark = self.path / "scratch"

    @classmethod
    def find(cls) -> "Home":
        """Return the home of the stack that this process runs inside, whatever its variables say; else `POM_HOME`."""
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        named = cls(os.environ.get("POM_HOME") or Path(state, "pomelo"))
        # A scratch stack (tests, --ephemeral) can be nested in another: it reaches none of the outer one's work.
        if named.scratch_mark.exists():
            return named
        return cls.enclosing() or named

    @classmethod
    def enclosing(cls) -> "Home | None":
        """Return the home of the nearest stack that has one of its own processes among this one's ancestors."""
        with suppress(ProcessLookupError):
            for pid in platform.lineage(os.getpid()):
                path = cls.served_by(pid)
                if path:
                    return cls(path)
        return None

    @staticmethod
    def served_by(pid: int) -> str | None:
        """Return the home's path if the process is one of a node's own, which `command` gave its command line."""
        match platform.command_line(pid):
            case [_, "-P", "-m", module, path, *_] if module.startswith("pomelo."):
                return path
        return None

    def command(self, module: str, *arguments: str, python: str = sys.executable) -> list[str]:
        """Return the command line that runs a module of Pomelo as one of this node's own processes."""
        return [python, "-P", "-m", module, str(self.path), *arguments]

    @cached_property
    def run(self) -> Path:
        """The folder of the sockets. Their paths must be short, and plain enough for a broker URL."""
        if re.fullmatch(r"[\w./-]{1,80}", str(self.path), re.ASCII):
            return self.path / "run"
        name = os.fsencode(self.path)
        folder = Path(f"/tmp/pom-{os.getuid()}-{zlib.crc32(name):08x}{zlib.adler32(name):08x}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise Invalid(f"{folder} belongs to another user; remove it, or use a shorter POM_HOME")
        return folder

    def socket(self, name: str) -> str:
        """Return the path of the unix socket on which the named process listens."""
        return str(self.run / f"{name}.sock")

    def create(self) -> None:
        """Make the home's folders where they are missing, for this user alone."""
        try:
            for folder in (self.path, self.logs, self.run):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.chmod(0o700)
        except OSError as error:
            raise Invalid(f"cannot use {self.path} as POM_HOME: {error.strerror}") from None

    @property
    def redis_url(self) -> str:
        return os.environ.get("POM_REDIS_URL") or f"unix://{self.socket('redis')}"

    @cached_property
    def node(self) -> str:
        """The node's name, which the supervisor stored at its first start."""
        return (self.path / "node").read_text().strip()

    @property
    def id(self) -> str:
        """A random id that tells this home from an earlier or later one at the same path."""
        return (self.path / "id").read_text()

    @cached_property
    def token(self) -> str:
        """The secret of the TCP API, the app and Flower."""
        return (self.path / "token").read_text().strip()


def without_password(url: str) -> str:
    """Return the URL with its password masked, whether that stands before the host or in the query."""
    password = urlsplit(url).password
    if password:
        url = url.replace(f":{password}@", ":***@")
    return re.sub(r"password=[^&]*", "password=***", url)


def write_private(path: Path, text: str, mode: int = 0o600) -> None:
    """Replace the file in one step. By default only this user can read it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    draft.replace(path)
