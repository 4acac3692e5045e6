"""docs/design.md agrees with the code that it describes."""

import re
from pathlib import Path

from pomelo.fleet.progress.machine import TRANSITIONS

ROOT = Path(__file__).parents[2]


def test_the_state_diagram_has_the_transitions_of_the_table():
    drawn = set(re.findall(r"^    (\w+) --> (\w+)", (ROOT / "docs/design.md").read_text(), re.M))
    assert drawn == {(step, following) for step, ways in TRANSITIONS.items() for following in ways.next}


def test_every_source_file_that_the_page_names_exists():
    named = re.findall(r"`(\w+/[\w/]+\.(?:py|lua))`", (ROOT / "docs/design.md").read_text())
    assert named
    assert [name for name in named if not (ROOT / name).exists() and not (ROOT / "pomelo" / name).exists()] == []
