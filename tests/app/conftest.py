import os

import pytest

from tests.app.helpers import Browser, clear_leftovers, find_chromium


@pytest.fixture(scope="module")
def chromium():
    """Playwright keeps an event loop running, so it must end before other modules start their own."""
    if not find_chromium():
        assert not os.environ.get("CI"), "CI must be able to run these"
        pytest.skip("it needs chromium on PATH")
    with Browser() as browser:
        yield browser


@pytest.fixture
def pomelo_projects(pomelo_projects):
    """The app shows a whole stack, which the tests of other files have used too."""
    made = []

    def make(*args, **options):
        made.append(pomelo_projects(*args, **options))
        if len(made) == 1:
            clear_leftovers(made[0])
        return made[-1]

    return make


@pytest.fixture
def browser(chromium):
    """Fails the test if a page threw, or broke its content security policy."""
    yield chromium
    assert chromium.close_pages() == []
