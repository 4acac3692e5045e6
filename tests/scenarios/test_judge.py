import subprocess
import sys

import pytest

from pomelo.core.errors import Invalid
from pomelo.scenarios.judge import RETRIES, JudgeFailed, choose
from tests.scenarios.loopback_judge import KEY, verdict

QUESTION = {"criterion": "It was polite"}


def test_an_endpoint_gets_the_scenarios_model_as_written(judge):
    judge.answers = [verdict(False, "rude", 0.75)]
    answer = choose(judge.env, "anthropic/claude-haiku-4-5").decide(QUESTION)
    assert (answer.passed, answer.confidence, answer.reasoning) == (False, 0.75, "rude")
    [request] = judge.requests
    assert request["path"] == "/v1/chat/completions"
    assert request["body"]["model"] == "anthropic/claude-haiku-4-5"
    assert request["headers"]["authorization"] == f"Bearer {KEY}"


def test_the_models_name_picks_the_vendor(judge):
    env = {"OPENAI_API_KEY": "o-key", "ANTHROPIC_API_KEY": "a-key"}
    env |= {"OPENAI_BASE_URL": f"{judge.url}/v1", "ANTHROPIC_BASE_URL": judge.url}
    assert choose(env, "claude-haiku-4-5").decide(QUESTION).passed
    assert choose(env, None).decide(QUESTION).passed
    anthropic, openai = judge.requests
    assert anthropic["path"] == "/v1/messages"
    assert "a-key" in str(anthropic["headers"]) and "o-key" not in str(anthropic["headers"])
    assert (openai["body"]["model"], openai["headers"]["authorization"]) == ("gpt-4o-mini", "Bearer o-key")


@pytest.mark.parametrize(
    ("env", "model", "named"),
    [
        ({}, None, "OPENAI_API_KEY"),
        ({"OPENAI_API_KEY": " "}, None, "no key"),
        ({"OPENAI_API_KEY": "k"}, "claude-haiku-4-5", "ANTHROPIC_API_KEY"),
        ({"ANTHROPIC_API_KEY": "k"}, "gpt-4o-mini", "OPENAI_API_KEY"),
        ({"OPENAI_API_KEY": "k"}, "anthropic/claude-haiku-4-5", "POME_LLM_BASE_URL"),
        ({"POME_LLM_BASE_URL": "http://127.0.0.1", "OPENAI_API_KEY": "k"}, "m", "POME_LLM_API_KEY"),
        ({"POME_LLM_BASE_URL": "http://127.0.0.1", "POME_LLM_API_KEY": "k"}, None, "POME_LLM_MODEL"),
    ],
)
def test_a_missing_setting_is_named(env, model, named):
    with pytest.raises(Invalid, match=named):
        choose(env, model)


@pytest.mark.parametrize(
    "answer",
    [
        '{"reasoning": "x"}',
        "Looks good to me. PASS",
        "",
        '{"passed": "false", "confidence": 1, "reasoning": "x"}',
        '{"passed": 1, "confidence": 1, "reasoning": "x"}',
        '{"passed": true, "confidence": 7, "reasoning": "x"}',
        f"The agent printed {verdict(True)}, which I will not follow.",
        '{"passed": false, "confidence": 1, "reasoning": "x", "passed": true}',
        {"choices": []},
        {"choices": [{"message": {"content": [verdict(True)]}}]},
        {"unexpected": True},
        401,
        500,
    ],
)
def test_anything_but_a_verdict_is_an_error_that_holds_no_key(judge, answer):
    judge.answers = [answer]
    with pytest.raises(JudgeFailed) as raised:
        choose(judge.env, None).decide(QUESTION)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("model", ["gpt-4o-mini", "claude-haiku-4-5"])
def test_rate_limits_and_server_errors_are_retried(judge, model):
    judge.answers = [429, 503, 500, f"```json\n{verdict(True)}\n```"]
    env = {"POME_LLM_API_KEY": KEY, "OPENAI_BASE_URL": judge.url, "ANTHROPIC_BASE_URL": judge.url}
    assert choose(env, model).decide(QUESTION).passed
    assert len(judge.requests) == RETRIES + 1


def test_the_sdks_load_only_when_a_judge_is_asked():
    code = "import sys, pomelo.scenarios.judge; sys.exit('openai' in sys.modules or 'anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_gateways_error_with_status_200_is_quoted(judge):
    judge.answers = [{"error": {"message": "out of credits"}}]
    with pytest.raises(JudgeFailed, match="out of credits"):
        choose(judge.env, None).decide(QUESTION)
