from contextlib import closing

import pytest

from tests.agents import fake_stack
from tests.agents.kept_sessions import KeptSessions


@pytest.fixture(scope="module")
def kept_sessions():
    with closing(KeptSessions()) as kept:
        yield kept


@pytest.fixture
def shared_projects(request, kept_sessions):
    """Gives a project whose idle `work/claude` was started with these files and options, perhaps for another test."""
    sandbox = request.getfixturevalue("fake_sandbox" if fake_stack.is_wanted(request) else "pomelo_sandbox")

    def take(files=None, **options):
        return kept_sessions.take(sandbox, files, **options).project

    return take


@pytest.fixture
def shared(shared_projects):
    """Its session may use Bash."""
    return shared_projects(allowed_tools=["Bash"])


@pytest.fixture
def manual(shared_projects):
    """Its session must ask before it runs a command."""
    return shared_projects()
