"""A conflict goes back to the agent whichever tool left its markers."""

import pytest

from tests.fleet.helpers import run, states, ticket
from tests.support import bash

pytestmark = pytest.mark.agent("fake")


def test_markers_count_also_where_no_merge_of_gits_left_a_trace(pomelo_projects):
    project = pomelo_projects({"x": "mine\n", "base": "base\n", "theirs": "theirs\n"})
    merge = "git merge-file x base theirs"
    commands = {
        "labelled": merge,
        "bare": r"printf '<<<<<<<\nmine\n=======\ntheirs\n>>>>>>>\n' > x",  # as `patch --merge` writes them
        "meant": f"{merge}; echo 'x conflict-marker-size=32' > .gitattributes",
    }
    listed = [ticket(name, bash(command)) for name, command in commands.items()]
    status = run(project, *listed, allowed_tools="Bash", attempts=1)
    assert states(status) == {"labelled": "failed", "bare": "failed", "meant": "done"}
    assert status["labelled"].reason == status["bare"].reason == "x has an unresolved conflict"
