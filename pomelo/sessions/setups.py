"""Recording a project's own set-up for its agent CLI, and making a copy of that version for a session.

A version is one private file in the git folder of the project's repository, named by its digest. Only the digest goes
into Redis, since an MCP server's definition can hold credentials.
"""

import hashlib
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec

from pomelo.agents import registry
from pomelo.agents.cli import AgentCli, SetupFiles
from pomelo.core import file_trees
from pomelo.core.errors import Invalid, PomeloError
from pomelo.sessions import policy_files
from pomelo.sessions.policy_files import GIT_ENV
from pomelo.vcs import git
from pomelo.workspaces import config, projects

FOLDER = "pomelo-setups"
MAX_BYTES = 50 * 1024 * 1024
MAX_FILES_BESIDE = 500  # a larger folder that holds a program is the project's code
KEPT_UNUSED_S = 90 * 86400
_LINKED = (*file_trees.DEPENDENCY_FOLDERS, ".env")  # a script looks for these beside and above itself


class _Version(msgspec.Struct):
    """The files of a set-up, by their paths from the project's folder."""

    files: dict[str, tuple[bytes, bool]] = {}  # the content of each, and whether it is executable
    links: list[str] = []  # what is installed or built, and so is used where it is


def record(cli: AgentCli, root: Path) -> str | None:
    """Store the set-up that the project's folder has now, and return its digest. Raise Invalid if it is broken.

    Return None unless `pom.yml` asks for the set-up.
    """
    if not config.load(root).agents.project_config:
        return None
    try:
        packed = msgspec.msgpack.encode(_read(cli.setup_files(root), root))
        digest = hashlib.sha256(packed).hexdigest()
        _store(_folder(root) / digest, packed)
    except OSError as error:
        raise Invalid(f"cannot record the project's set-up: {error.filename}: {error.strerror}") from None
    return digest


def restore(digest: str, root: Path, folder: Path) -> Path:
    """Write that version's files into `folder`, as they lie in the project's folder, and return it."""
    stored = _folder(root) / digest
    packed = b""
    with suppress(FileNotFoundError):
        packed = stored.read_bytes()
        os.utime(stored)
    if hashlib.sha256(packed).hexdigest() != digest:
        raise PomeloError(
            f"the project's set-up that this work began with is gone from {stored.parent}; "
            "`pom fleet retry` gives a batch the present one, and `pom agent start --drop-policy` a session"
        )
    version = msgspec.msgpack.decode(packed, type=_Version)
    folder.mkdir(mode=0o700, exist_ok=True)
    for name, (content, is_executable) in version.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o700 if is_executable else 0o600)
    for name in version.links:
        # This skips what lies under an earlier link, through which it would be written into the project's folder.
        if not os.path.lexists(folder / name) and (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(root / name)
    return folder


def notice(root: Path) -> str | None:
    """Return what the default agent CLI's sessions leave out of the project's set-up, if anything.

    Raise Invalid if the set-up is asked for, and broken.
    """
    cli = registry.default()
    if config.load(root).agents.project_config:
        left_out = cli.setup_files(root).left_out
        if not left_out:
            return None
        return f"of the project's {cli.title} set-up, agents never get {'; '.join(left_out)}"
    parts = cli.describe_setup(root)
    if not parts:
        return None
    return (
        f"agents do not get the project's {cli.title} set-up ({'; '.join(parts)}); "
        "to load it, put `project_config: true` under `agents:` in pom.yml"
    )


def _read(needed: SetupFiles, root: Path) -> _Version:
    names = {os.path.relpath(path, root) for name in needed.paths for path in file_trees.walk(root / name)}
    links = set()
    for program in needed.programs:
        if not os.path.exists(root / program) or config.leads_outside(program):
            continue
        if _is_installed(program, root, needed):
            links.add(program)
        else:
            names.update(_needed_by(program, root))
    for folder in {parent for name in names for parent in Path(name).parents}:
        links.update(str(folder / name) for name in _LINKED if os.path.exists(root / folder / name))

    sizes = {name: os.path.getsize(root / name) for name in names}
    if sum(sizes.values()) > MAX_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise Invalid(
            f"the project's set-up is larger than {MAX_BYTES >> 20} MiB; its largest file is {root / largest}"
        )
    files = {name: ((root / name).read_bytes(), os.access(root / name, os.X_OK)) for name in sorted(names)}
    return _Version(files, sorted(links))


def _is_installed(program: str, root: Path, needed: SetupFiles) -> bool:
    """Return whether a program was installed or built in the project's folder, where no commit changes it."""
    if not set(Path(program).parts).isdisjoint(file_trees.DEPENDENCY_FOLDERS):
        return True
    if any(Path(program).is_relative_to(path) for path in needed.paths):
        return False
    path = root / program
    return git.attempt(path.parent, "check-ignore", "--quiet", "--", f"./{path.name}", env=GIT_ENV).returncode == 0


def _needed_by(program: str, root: Path) -> list[str]:
    """Return a program's files, the tracked ones that it names or imports, and the tracked ones beside it."""
    names = [os.path.relpath(path, root) for path in file_trees.walk(root / program)]
    entry_points = [name for name in names if name == program or name.endswith(policy_files.SCRIPT_ENDINGS)]
    names += policy_files.files_of(" ".join(f"'{name}'" for name in entry_points), root)
    folder = os.path.dirname(program)
    if folder:
        names += policy_files.tracked(root, [folder], MAX_FILES_BESIDE)
    return [name for name in names if not config.leads_outside(name)]


def _folder(root: Path) -> Path:
    first_repository = next(iter(projects.repositories(root, config.load(root)).values()))
    return git.common_dir(first_repository) / FOLDER


def _store(path: Path, packed: bytes) -> None:
    """Write a version's file in one step, and delete those that nothing has used for long."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_name(uuid.uuid4().hex)
    draft.write_bytes(packed)
    draft.replace(path)
    for other in path.parent.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - other.stat().st_mtime > KEPT_UNUSED_S:
                other.unlink()
