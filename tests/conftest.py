import gc

import pytest

from tests.agents import fake_stack

# The slowest first, so that a parallel run ends on short files and their waits overlap with other work.
FOLDER_ORDER = ("stack", "fleet", "interfaces", "release", "app", "sessions", "scenarios")


def pytest_addoption(parser):
    parser.addoption("--real-agent", action="store_true", help="use Claude Code where a test is marked for the fake")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "agent(name): the agent of the test's projects, `claude` (the default) or `fake`"
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The vendors' SDKs load millions of objects, which the garbage collector would walk again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000, 10, 100)  # the tests load more of them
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


@pytest.fixture(scope="session")
def fake_sandbox():
    """One stack on the fake agent. This process can find that agent in the registry too."""
    with pytest.MonkeyPatch.context() as patch, fake_stack.sandbox() as sandbox:
        patch.syspath_prepend(fake_stack.PACKAGE_FOLDER)
        yield sandbox


@pytest.fixture
def pomelo_projects(request, pomelo_projects):
    """Makes projects on the fake agent's stack for a test that is marked so, since it starts thirty times faster.

    That is for tests whose subject is not the agent, such as what becomes of a commit.
    """
    if fake_stack.is_wanted(request):
        with request.getfixturevalue("fake_sandbox").projects() as make:
            yield make
    else:
        yield pomelo_projects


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
