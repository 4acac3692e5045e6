"""Private clones: checkouts that begin with all that a repository has, and share no changeable state with it.

A clone gets the repository's objects, refs, remotes, configuration, hooks, excludes and sparse patterns. `git clone`
would bring only the first two, and under other names, so the git folder is put together here.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.settings import write_private
from pomelo.vcs import clone_config, git, objects

_NOT_CLONED = (b"refs/stash", b"refs/pomelo/", b"refs/bisect/", b"refs/worktree/", b"refs/rewritten/")
_KEY_FOLDERS = ("git-crypt", "crypt")  # the filters of git-crypt and transcrypt fail without them
_FIRST_REFS = "pomelo-refs"  # the refs that the clone began with
_EARLIER_STASH = "pomelo-stash"


def prepare(repo: Path, path: Path) -> None:
    """Makes an empty folder a clone of the repository, with nothing checked out yet."""
    _fill(path / ".git", repo, repo, "ref: refs/heads/pomelo-unborn")


def check_out(path: Path, commit: str, branch: str | None) -> None:
    where = ["--no-track", "-B", branch] if branch else ["--detach"]
    git.run(path, "checkout", "--quiet", "--no-recurse-submodules", *where, commit, "--")


def is_private(path: Path) -> bool:
    return git.source(path) is not None


def make_private(worktree: Path, repo: Path) -> None:
    """Gives a worktree a private git folder in place of the shared one, until `make_shared`. Its files stay."""
    if is_private(worktree):
        return
    shared = git.git_dir(worktree)
    private = shared / "pomelo"
    shutil.rmtree(private, ignore_errors=True)
    branch = git.branch(worktree)
    head = f"ref: refs/heads/{branch}" if branch else git.run(worktree, "rev-parse", "HEAD")
    _fill(private, worktree, repo, head)
    for pattern in ("index", "sharedindex.*", "MERGE_HEAD"):
        for file in shared.glob(pattern):
            shutil.copy2(file, private)
    write_private(worktree / ".git", f"gitdir: {private}\n", 0o644)


def make_shared(worktree: Path) -> None:
    """Undoes `make_private`. A checkout that began as a clone stays one."""
    if not is_private(worktree) or (worktree / ".git").is_dir():
        return
    private = git.git_dir(worktree)
    write_private(worktree / ".git", f"gitdir: {private.parent}\n", 0o644)
    git.run(worktree, "reset", "--quiet")
    shutil.rmtree(private)


def remove(path: Path) -> None:
    """Deletes a checkout that began as a clone."""
    release_objects(path)
    (path / ".git/HEAD").unlink(missing_ok=True)  # what an interrupted removal leaves is then no repository
    shutil.rmtree(path)


def release_objects(clone: Path) -> None:
    """Deletes the links that are kept beside its origin for a clone on another file system."""
    repo = git.source(clone)
    if repo:
        shutil.rmtree(_outside_store(repo, clone), ignore_errors=True)


def send(clone: Path, repo: Path, commit: str) -> None:
    """Gives the repository a commit of its clone, with the content of its LFS files. No ref changes."""
    try:
        _fetch(repo, clone, commit)
    except PomeloError:
        if not any(git.common_dir(repo).glob("objects/pack/*.promisor")):
            raise
        # A partial clone cannot pass on all of the commits that it has fetched, but their remote can.
        git.attempt(repo, *git.PLAIN_FETCH, "--all")
        _fetch(repo, clone, commit)


def bring(clone: Path, repo: Path, commit: str) -> None:
    """Gives the clone a commit that the repository has gained."""
    _fetch(clone, repo, f"{commit}:refs/pomelo/{commit}")


def own_commits(clone: Path, saved: list[str]) -> list[str]:
    """The commits at the clone's HEAD, branches and tags that neither its origin, a remote nor those `saved` hold."""
    known = set(saved)
    with suppress(FileNotFoundError):
        known.update(line.split()[0].decode() for line in (git.git_dir(clone) / _FIRST_REFS).read_bytes().splitlines())
    listed = git.attempt(clone, "show-ref", "--head", "--heads", "--tags", "--hash").stdout.split()
    excluded = "".join(f"^{commit}\n" for commit in known).encode()
    walk = ("rev-list", "--max-count=1", "--ignore-missing", "--stdin")
    return [
        tip
        for tip in dict.fromkeys(listed)
        if tip not in known and git.pipe(clone, *walk, tip, "--not", "--remotes", "--glob=refs/pomelo", stdin=excluded)
    ]


def stash(clone: Path) -> set[str]:
    """The commits in the clone's stash."""
    try:
        lines = (git.git_dir(clone) / "logs/refs/stash").read_bytes().splitlines()
    except FileNotFoundError:
        return set()
    return {line.split()[1].decode() for line in lines}


def note_stash(clone: Path) -> None:
    """What is in the stash now is left out of `new_stash`."""
    (git.git_dir(clone) / _EARLIER_STASH).write_text(" ".join(stash(clone)))


def new_stash(clone: Path) -> set[str]:
    try:
        earlier = (git.git_dir(clone) / _EARLIER_STASH).read_text().split()
    except FileNotFoundError:
        earlier = []
    return stash(clone).difference(earlier)


def _fetch(into: Path, source: Path, refspec: str) -> None:
    objects.link_tree(_lfs_objects(source), _lfs_objects(into))
    # Only version 2 of git's protocol serves a commit that no ref names.
    git.run(
        into, "-c", "protocol.version=2", "-c", "protocol.file.allow=always", *git.PLAIN_FETCH, str(source), refspec
    )


def _lfs_objects(checkout: Path) -> Path:
    return git.common_dir(checkout) / "lfs/objects"


def _fill(folder: Path, like: Path, repo: Path, head: str) -> None:
    """Makes a git folder with the state of the checkout `like`, which belongs to `repo`."""
    common = git.common_dir(like)
    (folder / "refs").mkdir(parents=True)
    (folder / git.SOURCE_FILE).write_bytes(os.fsencode(repo))
    clone_config.write(folder / "config", clone_config.entries(like))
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
        elif not name.startswith(_NOT_CLONED):
            packed.append(b"%s %s\n" % (commit, name))
    for file in ("packed-refs", _FIRST_REFS):
        (folder / file).write_bytes(b"".join(packed))


def _link_objects(common: Path, folder: Path, repo: Path) -> None:
    """Across file systems the links are made beside the repository's own objects, so that nothing is copied."""
    store = folder
    if objects.is_on_another_file_system(common / "HEAD", folder):
        store = _outside_store(repo, folder.parent)
        objects.add_alternates(folder / "objects", [store / "objects"])
        if (common / "lfs").exists():
            (store / "lfs/objects").mkdir(parents=True, exist_ok=True)
            (folder / "lfs").symlink_to(store / "lfs")
    objects.link_git_objects(common / "objects", store / "objects")
    objects.link_tree(common / "lfs/objects", store / "lfs/objects")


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
