"""Packing what many tickets leave in a repository. A clone links each loose object, so each would make it slower.

Git does this now and then when a person commits or merges, but none of the commands that Pomelo runs has it do so.
"""

from pathlib import Path

from pomelo.vcs import git

SAMPLED_FOLDERS = ("17", "42", "a9", "e3")  # of the 256 that hold loose objects
MOST_SAMPLED = 12  # so about 800 in all


def pack_if_cluttered(repo: Path) -> None:
    """Pack the loose objects and refs if there are many, unless the project has turned git's own upkeep off.

    It deletes nothing that is unreachable and rewrites no pack. A failure costs only speed, so it is ignored.
    """
    objects = git.common_dir(repo) / "objects"
    if sum(len(list(objects.glob(f"{folder}/*"))) for folder in SAMPLED_FOLDERS) <= MOST_SAMPLED:
        return
    settings = git.settings(repo)
    if settings.get("gc.auto") == "0" or not git.is_on(settings.get("maintenance.auto", "true")):
        return
    git.attempt(repo, "maintenance", "run", "--quiet", "--task=loose-objects")
    git.attempt(repo, "prune-packed", "--quiet")
    git.attempt(repo, "pack-refs", "--all")
