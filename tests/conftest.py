import pytest


@pytest.fixture
def project(pomelo_project):
    return pomelo_project


@pytest.fixture
def handle(project):
    """An idle main agent that may use Bash."""
    return project.client.start("work", allowed_tools=["Bash"]).session.handle


@pytest.fixture(scope="module")
def shared(pomelo_sandbox):
    """A project whose `work/claude` serves a whole module."""
    project = pomelo_sandbox.project()
    project.client.start("work", allowed_tools=["Bash"])
    yield project
    project.stop_all()
