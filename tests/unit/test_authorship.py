"""Which commits count as an agent's own."""

import os
import subprocess

from pomelo.vcs import authorship, git, snapshots

HISTORY = """
add() { touch $1; git add $1; git commit -qm $1; }
git init -qb main theirs; cd theirs; add start; git tag start
git clone -q . ../clone
add forward; git branch forward; add merged; git branch merged; add base
git switch -qc side start; add picked
cd ../clone; git fetch -q
git merge -q origin/forward
add amended; git commit -q --amend -m amended; git rebase -q origin/merged
git merge -q -m merge origin/main
git cherry-pick origin/side; git revert --no-edit HEAD; add plain
"""


def test_an_agents_commits_are_those_that_it_made_and_none_that_it_fetched(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **snapshots.NOBODY}
    subprocess.run(["sh", "-ec", HISTORY], cwd=tmp_path, env=env, check=True)
    clone = tmp_path / "clone"
    made = authorship.agents_commits(clone, "start", ["HEAD"], [])
    subjects = {git.run(clone, "log", "-1", "--format=%s", commit) for commit in made}
    assert subjects == {"amended", "merge", "picked", 'Revert "picked"', "plain"}
