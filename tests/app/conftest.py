import os

import pytest

from tests.app.helpers import Browser, find_chromium


@pytest.fixture(scope="module")
def chromium():
    """Playwright keeps an event loop running, so it must end before other modules start their own."""
    if not find_chromium():
        assert not os.environ.get("CI"), "CI must be able to run these"
        pytest.skip("it needs chromium on PATH")
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """Fails the test if a page threw, or broke its content security policy."""
    yield chromium
    assert chromium.close_pages() == []
