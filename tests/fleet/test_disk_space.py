"""The tickets' clones on a disk that is too small. The test runs itself again in a mount namespace that has it."""

import json
import sys
from pathlib import Path

from pomelo.testing import standin
from pomelo.testing.sandbox import Sandbox
from tests.fleet.helpers import files, finish, light, ticket, turns, when
from tests.small_disk import run_with_small_disk

NEEDS_ROOM = "head -c 48000000 /dev/zero > big && rm big"


def story(disk: Path) -> None:
    with Sandbox({"POM_HOME": str(disk.parent), "POM_FLOWER_PORT": "off"}, retries=True) as sandbox:
        sandbox.env["POM_CLAUDE"] = standin.install(sandbox.root / "claude", sandbox.env["POM_CLAUDE"])
        with_set_up = sandbox.project({"pom.yml": json.dumps({"workspace": {"setup": NEEDS_ROOM}})})
        cases = {with_set_up: light("a", check="true"), sandbox.project(): ticket("a", check=NEEDS_ROOM)}
        for project, needy in cases.items():
            (disk / "filler").write_bytes(bytes(60_000_000))
            batch = project.client.fleet.submit([needy], attempts=1).batch
            assert f"the disk of {disk}" in when(project, "a", blocked_on="disk").reason
            (disk / "filler").unlink()
            done = finish(project, batch)["a"]
            assert (done.state, done.attempts, len(turns(project, done))) == ("done", 1, 1)
            assert files(project, "pom/a") == {"a.txt"}


def test_a_set_up_or_a_check_that_runs_out_of_space_waits_for_more_and_spends_no_attempt(tmp_path: Path) -> None:
    disk = tmp_path / "state/worktrees"
    disk.mkdir(parents=True)
    run_with_small_disk("tests.fleet.test_disk_space", disk, "96m")


if __name__ == "__main__":
    story(Path(sys.argv[1]))
