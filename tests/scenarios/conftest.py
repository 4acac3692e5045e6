import pytest

from pomelo import Client
from tests.scenarios.in_process import call_pom
from tests.scenarios.loopback_judge import LoopbackJudge


@pytest.fixture(scope="session")
def judge_server():
    """One address for all tests, since an SDK's client for a new one is slow to make."""
    server = LoopbackJudge()
    yield server
    server.close()


@pytest.fixture
def judge(judge_server):
    judge_server.reset()
    return judge_server


@pytest.fixture
def pome(pomelo_sandbox, tmp_path):
    """`pom scenario` in a folder that is no project, on the shared stack."""
    return lambda *words: call_pom(pomelo_sandbox, "scenario", *words, cwd=tmp_path)


@pytest.fixture
def pome_process(pomelo_sandbox, tmp_path):
    """Like `pome`, but as a process of its own."""
    return lambda *words, **options: pomelo_sandbox.pom("scenario", *words, cwd=tmp_path, **options)


@pytest.fixture
def scenarios(pomelo_sandbox, tmp_path):
    with Client(tmp_path, home=pomelo_sandbox.home.path, env=pomelo_sandbox.env) as client:
        yield client.scenarios
