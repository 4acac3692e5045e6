"""Private clones: checkouts that begin with all that a repository has, and share no changeable state with it.

A clone gets the repository's objects, refs, remotes, configuration, hooks, excludes and sparse patterns. `git clone`
would bring only the first two, and under other names, so the git folder is put together here.

The objects are hard links. Git and Git LFS never change a file that they have stored, so a link costs no space, and
unlike a borrowed folder it outlives a `git gc` or `git lfs prune` in the repository that it came from.
"""

import errno
import hashlib
import os
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.settings import write_private
from pomelo.vcs import git

_REFS_NOT_CLONED = (b"refs/stash", b"refs/pomelo/", b"refs/bisect/", b"refs/worktree/", b"refs/rewritten/")
_KEY_FOLDERS = ("git-crypt", "crypt")  # the filters of git-crypt and transcrypt fail without them
_FIRST_REFS = "pomelo-refs"  # the refs that the clone began with
_EARLIER_STASH = "pomelo-stash"  # what `note_stash` found
# These describe the layout of one git folder, or name files whose entries are copied anyway.
_KEYS_NOT_COPIED = re.compile(r"core\.(bare|worktree)|extensions\.(worktreeconfig|refstorage)|include(if\..*)?\.path")
_URL_KEY = re.compile(r"(remote|submodule)\..*\.(push)?url")
_OWN_SETTINGS = [
    ("core.bare", "false"),
    ("core.logallrefupdates", "true"),
    ("gc.auto", "0"),  # it would turn the linked objects into copies
    ("maintenance.auto", "false"),
]


def prepare(repo: Path, path: Path) -> None:
    """Make an empty folder a clone of the repository, with nothing checked out yet."""
    _build_git_folder(path / ".git", repo, repo, "ref: refs/heads/pomelo-unborn")


def check_out(path: Path, commit: str, branch: str | None) -> None:
    """Check the commit out in a clone, on that branch or with a detached HEAD."""
    where = ["--detach"]
    if branch:
        where = ["--no-track", "-B", branch]
    git.run(path, "checkout", "--quiet", "--no-recurse-submodules", *where, commit, "--")


def is_private(path: Path) -> bool:
    """Return whether the checkout has a private git folder, from `prepare` or `make_private`."""
    return git.source(path) is not None


def make_private(worktree: Path, repo: Path) -> None:
    """Give a worktree a private git folder in place of the shared one, until `make_shared`. Its files stay."""
    if is_private(worktree):
        return
    shared = git.git_dir(worktree)
    private = shared / "pomelo"
    shutil.rmtree(private, ignore_errors=True)
    branch = git.branch(worktree)
    if branch:
        head = f"ref: refs/heads/{branch}"
    else:
        head = git.run(worktree, "rev-parse", "HEAD")
    _build_git_folder(private, worktree, repo, head)
    for pattern in ("index", "sharedindex.*", "MERGE_HEAD"):
        for file in shared.glob(pattern):
            shutil.copy2(file, private)
    write_private(worktree / ".git", f"gitdir: {private}\n", 0o644)


def make_shared(worktree: Path) -> None:
    """Undo `make_private`. A checkout that began as a clone stays one."""
    if not is_private(worktree) or (worktree / ".git").is_dir():
        return
    private = git.git_dir(worktree)
    write_private(worktree / ".git", f"gitdir: {private.parent}\n", 0o644)
    git.run(worktree, "reset", "--quiet")
    shutil.rmtree(private)


def remove(path: Path) -> None:
    """Delete a checkout that began as a clone."""
    release_objects(path)
    (path / ".git/HEAD").unlink(missing_ok=True)  # what an interrupted removal leaves is then no repository
    shutil.rmtree(path)


def release_objects(clone: Path) -> None:
    """Delete the links that a repository keeps for its clone on another file system, if it has any."""
    repo = git.source(clone)
    if repo:
        shutil.rmtree(_outside_store(repo, clone), ignore_errors=True)


def send(clone: Path, repo: Path, commit: str) -> None:
    """Give the repository a commit of its clone, with the content of its LFS files. No ref changes."""
    try:
        _fetch(repo, clone, commit)
    except PomeloError:
        if not any(git.common_dir(repo).glob("objects/pack/*.promisor")):
            raise
        # A partial clone cannot pass on all of the commits that it has fetched, but their remote can.
        git.attempt(repo, *git.PLAIN_FETCH, "--all")
        _fetch(repo, clone, commit)


def bring(clone: Path, repo: Path, commit: str) -> None:
    """Give the clone a commit that the repository has gained."""
    _fetch(clone, repo, f"{commit}:refs/pomelo/{commit}")


def own_commits(clone: Path, saved: list[str]) -> list[str]:
    """Return the commits at the clone's HEAD, branches and tags that deleting it would lose.

    A commit is safe if the clone began with it, if a remote has it, or if one of the `saved` commits holds it.
    """
    known = set(saved)
    with suppress(FileNotFoundError):
        for line in (git.git_dir(clone) / _FIRST_REFS).read_bytes().splitlines():
            known.add(line.split()[0].decode())
    tips = git.attempt(clone, "show-ref", "--head", "--heads", "--tags", "--hash").stdout.split()
    excluded = "".join(f"^{commit}\n" for commit in known).encode()
    walk = ("rev-list", "--max-count=1", "--ignore-missing", "--stdin")
    own = []
    for tip in dict.fromkeys(tips):
        if tip in known:
            continue
        if git.pipe(clone, *walk, tip, "--not", "--remotes", "--glob=refs/pomelo", stdin=excluded):
            own.append(tip)
    return own


def stash(clone: Path) -> set[str]:
    """Return the commits in the clone's stash."""
    try:
        lines = (git.git_dir(clone) / "logs/refs/stash").read_bytes().splitlines()
    except FileNotFoundError:
        return set()
    return {line.split()[1].decode() for line in lines}


def note_stash(clone: Path) -> None:
    """Record what is in the clone's stash now, so that `new_stash` leaves it out."""
    (git.git_dir(clone) / _EARLIER_STASH).write_text(" ".join(stash(clone)))


def new_stash(clone: Path) -> set[str]:
    """Return the commits that were stashed in the clone since `note_stash`."""
    try:
        earlier = (git.git_dir(clone) / _EARLIER_STASH).read_text().split()
    except FileNotFoundError:
        earlier = []
    return stash(clone).difference(earlier)


def _fetch(into: Path, source: Path, refspec: str) -> None:
    _link_tree(_lfs_objects(source), _lfs_objects(into))
    # Only version 2 of git's protocol serves a commit that no ref names.
    protocol = ("-c", "protocol.version=2", "-c", "protocol.file.allow=always")
    git.run(into, *protocol, *git.PLAIN_FETCH, str(source), refspec)


def _lfs_objects(checkout: Path) -> Path:
    return git.common_dir(checkout) / "lfs/objects"


# A clone's git folder


def _build_git_folder(folder: Path, like: Path, repo: Path, head: str) -> None:
    """Make a git folder with the state of the checkout `like`, which belongs to `repo`."""
    common = git.common_dir(like)
    (folder / "refs").mkdir(parents=True)
    (folder / git.SOURCE_FILE).write_bytes(os.fsencode(repo))
    _write_config(folder / "config", _config_entries(like))
    _copy_refs(like, folder)  # before the objects, so that none of theirs is missed
    _link_objects(common, folder, repo)
    _copy_hooks(common / "hooks", folder / "hooks")
    for name in _KEY_FOLDERS:
        with suppress(FileNotFoundError):
            shutil.copytree(common / name, folder / name)
    (folder / "info").mkdir()
    for name in ("shallow", "info/exclude", "info/attributes", "info/grafts"):
        with suppress(FileNotFoundError):
            shutil.copyfile(common / name, folder / name)
    with suppress(FileNotFoundError):
        shutil.copyfile(git.git_dir(like) / "info/sparse-checkout", folder / "info/sparse-checkout")
    (folder / "HEAD").write_text(f"{head}\n")


def _copy_refs(like: Path, folder: Path) -> None:
    packed = []
    for line in git.pipe(like, "for-each-ref", "--format=%(objectname) %(refname) %(symref)").splitlines():
        commit, name, target = line.split(b" ")
        if target:
            path = folder / os.fsdecode(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"ref: %s\n" % target)
        elif not name.startswith(_REFS_NOT_CLONED):
            packed.append(b"%s %s\n" % (commit, name))
    for file in ("packed-refs", _FIRST_REFS):
        (folder / file).write_bytes(b"".join(packed))


def _link_objects(common: Path, folder: Path, repo: Path) -> None:
    """Give the git folder the objects of `common`.

    Across file systems the links are made beside the repository's own objects, so that nothing is copied.
    """
    store = folder
    if _is_on_another_file_system(common / "HEAD", folder):
        store = _outside_store(repo, folder.parent)
        _add_alternates(folder / "objects", [store / "objects"])
        if (common / "lfs").exists():
            (store / "lfs/objects").mkdir(parents=True, exist_ok=True)
            (folder / "lfs").symlink_to(store / "lfs")
    _link_git_objects(common / "objects", store / "objects")
    _link_tree(common / "lfs/objects", store / "lfs/objects")


def _outside_store(repo: Path, clone: Path) -> Path:
    return git.common_dir(repo) / "pomelo-clones" / hashlib.sha256(os.fsencode(clone)).hexdigest()[:16]


def _copy_hooks(source: Path, target: Path) -> None:
    target.mkdir()
    for hook in source.glob("*"):
        if hook.is_symlink():
            (target / hook.name).symlink_to(hook.resolve())
        elif hook.is_dir():
            shutil.copytree(hook, target / hook.name, ignore_dangling_symlinks=True)
        elif hook.suffix != ".sample":
            shutil.copy(hook, target)


# A clone's configuration


def _config_entries(repo: Path) -> list[tuple[str, str]]:
    """Return the keys and values of the configuration that a clone of the repository gets, in order."""
    listed = git.pipe(repo, "config", "--list", "-z", "--show-scope", "--show-origin")
    fields = os.fsdecode(listed).split("\0")
    copied = []
    conditional_file = None  # the file that the previous entry includes, if that was an `includeIf "gitdir:..."`
    for scope, defined_in, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = entry.partition("\n")
        file = Path(defined_in.removeprefix("file:"))
        if scope not in ("local", "worktree"):
            # The user's own configuration includes this file for the repository's place, and the clone lies elsewhere.
            if file.name == conditional_file:
                copied.append(("include.path", str(file)))
        elif not _KEYS_NOT_COPIED.fullmatch(key):
            copied.append((key, _absolute(repo, key, value) if has_value else "true"))
        conditional_file = None
        if key.startswith("includeif.gitdir"):
            conditional_file = Path(value).name
    return [*copied, *_OWN_SETTINGS]


def _absolute(repo: Path, key: str, value: str) -> str:
    """Return the setting's value, with a relative path made to mean the same from another folder."""
    if key == "lfs.storage":
        return str(git.common_dir(repo) / value)
    if key == "core.hookspath" and (repo / value).is_dir():
        is_tracked = bool(git.attempt(repo, "ls-files", "--", value).stdout)
        if not is_tracked:  # it is generated, as by Husky, so a clone lacks it
            return str(repo / value)
    if _URL_KEY.fullmatch(key) and value and ":" not in value and not value.startswith(("/", "~")):
        return os.path.normpath(repo / value)
    return value


def _write_config(path: Path, entries: list[tuple[str, str]]) -> None:
    """Write a configuration file. One `git config` for each entry would take longer than all the rest of a clone."""
    lines = []
    for key, value in entries:
        section, _, rest = key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        if has_subsection:
            lines.append(f"[{section} {_quoted(subsection)}]")
        else:
            lines.append(f"[{section}]")
        lines.append(f"\t{name} = {_quoted(value)}")
    path.touch(0o600)  # a remote's URL can hold a token
    path.write_bytes(os.fsencode("\n".join(lines) + "\n"))


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


# A clone's objects


def _link_git_objects(source: Path, target: Path) -> None:
    """Link the content of one `objects` folder into another. This is safe while git repacks the source."""
    (target / "info").mkdir(parents=True, exist_ok=True)
    for name in os.listdir(source):
        if len(name) == 2:
            _link_tree(source / name, target / name)
    # A repack writes its new pack before it deletes anything, so what has vanished is in a pack that is listed later.
    (target / "pack").mkdir(exist_ok=True)
    linked: set[Path] = set()
    while True:
        packs = set(source.glob("pack/[!.]*-*.*")) - linked
        if not packs:
            break
        for path in packs:
            _link(path, target / "pack" / path.name)
        linked |= packs
    with suppress(FileNotFoundError):
        lines = (source / "info/alternates").read_text().splitlines()
        _add_alternates(target, [source / line for line in lines if line and not line.startswith("#")])


def _add_alternates(objects: Path, folders: list[Path]) -> None:
    (objects / "info").mkdir(parents=True, exist_ok=True)
    (objects / "info/alternates").write_text("".join(f"{folder.resolve()}\n" for folder in folders))


def _link_tree(source: Path, target: Path) -> None:
    """Link the files that the target folder lacks, at any depth."""
    for folder, _, names in os.walk(source):
        destination = os.path.join(target, os.path.relpath(folder, source))
        os.makedirs(destination, exist_ok=True)
        for name in names:
            _link(os.path.join(folder, name), os.path.join(destination, name))


def _is_on_another_file_system(file: Path, folder: Path) -> bool:
    """Return whether the file cannot be linked into the folder. Two mounts of one device count as two."""
    probe = folder / "link-probe"
    try:
        os.link(file, probe)
    except OSError as error:
        return error.errno == errno.EXDEV
    probe.unlink()
    return False


def _link(source: str | Path, target: str | Path) -> None:
    """Link the file, or copy it where that cannot be done. A source that has vanished is skipped."""
    try:
        os.link(source, target)
    except (FileExistsError, FileNotFoundError):
        return
    except OSError:  # another file system, or one without hard links
        if os.path.exists(target):
            return
        draft = f"{target}.{uuid.uuid4().hex}.tmp"
        with suppress(FileNotFoundError):
            shutil.copy2(source, draft)
            os.replace(draft, target)
