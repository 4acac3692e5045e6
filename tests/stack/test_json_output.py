"""What `--json` prints is the document that `Client` returns."""

import pytest

from tests.fleet.helpers import run, ticket
from tests.support import reply


@pytest.mark.agent("fake")
def test_fleet_status_prints_the_document(project):
    status = run(project, ticket("a"))
    assert reply(project.pom("fleet", "status", "--json")) == status.model_dump(mode="json")
