import pytest

from tests.scenarios.loopback_judge import LoopbackJudge


@pytest.fixture
def judge():
    server = LoopbackJudge()
    yield server
    server.close()
