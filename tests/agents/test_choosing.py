"""Which agent CLI a session gets, on a stack that has more than one."""

import pytest

from pomelo.core.errors import Invalid
from pomelo.core.names import MAIN_ROLE

pytestmark = pytest.mark.quick


@pytest.fixture
def project(fake_sandbox):
    project = fake_sandbox.project()
    yield project
    project.stop_all()


def test_the_main_role_runs_on_the_stacks_default_agent_cli(project):
    started = project.client.start("work").session
    assert (started.role, started.driver) == (MAIN_ROLE, "fake")


def test_an_unknown_agent_cli_is_refused_before_a_workspace_is_made(project):
    with pytest.raises(Invalid, match=r"no agent CLI 'other' .* \(installed: claude, fake\)"):
        project.client.start("work", agent="other")
    assert project.client.workspaces() == []
