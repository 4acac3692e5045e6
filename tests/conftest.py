import gc

import pytest

# The slowest first, so that a parallel run ends on short files and their waits overlap with other work.
FOLDER_ORDER = ("stack", "fleet", "interfaces", "release", "app", "sessions", "scenarios")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The vendors' SDKs load millions of objects, which the garbage collector would walk again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def position(item):
        folder = item.path.parent.name
        return FOLDER_ORDER.index(folder) if folder in FOLDER_ORDER else len(FOLDER_ORDER)

    items.sort(key=position)
    for item in items:
        if item.path.parent.name == "unit":
            item.add_marker("quick")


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
