import pytest

from tests.agents import fake_stack


@pytest.fixture(scope="session")
def fake_sandbox():
    """One stack on the fake agent. This process can find that agent in the registry too."""
    with pytest.MonkeyPatch.context() as patch, fake_stack.sandbox() as sandbox:
        patch.syspath_prepend(fake_stack.PACKAGE_FOLDER)
        yield sandbox
