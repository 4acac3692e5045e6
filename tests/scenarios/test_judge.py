import subprocess
import sys

import pytest

from pomelo.core.errors import Invalid
from pomelo.scenarios.judge import JudgeFailed, choose
from pomelo.scenarios.judge_vendors import RETRIES
from tests.scenarios.loopback_judge import KEY, completion, message, verdict

QUESTION = {"criterion": "It was polite"}


def vendor(judge, model):
    return choose({"POME_LLM_API_KEY": KEY, "OPENAI_BASE_URL": judge.url, "ANTHROPIC_BASE_URL": judge.url}, model)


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
    assert (openai["body"]["model"], openai["headers"]["authorization"]) == ("gpt-6-luna", "Bearer o-key")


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
        f"Your key, {KEY}, has run out.",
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


@pytest.mark.parametrize("model", ["gpt-6-luna", "claude-haiku-5-5"])
def test_rate_limits_and_server_errors_are_retried(judge, model):
    judge.answers = [429, 529, 500, f"```json\n{verdict(True)}\n```"]
    assert vendor(judge, model).decide(QUESTION).passed
    assert len(judge.requests) == RETRIES + 1


def test_the_sdks_load_only_when_a_judge_is_asked():
    code = "import sys, pomelo.scenarios.judge; sys.exit('openai' in sys.modules or 'anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_gateways_error_with_status_200_is_quoted(judge):
    judge.answers = [{"error": {"message": "out of credits"}}]
    with pytest.raises(JudgeFailed, match="out of credits"):
        choose(judge.env, None).decide(QUESTION)


@pytest.mark.parametrize("name", ["OPENAI", "ANTHROPIC"])
def test_each_vendor_takes_the_request_for_its_default_model(judge, name):
    assert choose({f"{name}_API_KEY": KEY, f"{name}_BASE_URL": judge.url}, None).decide(QUESTION).passed


def test_the_explanation_may_be_called_reasoning(judge):
    judge.answers = ['{"passed": true, "confidence": 1, "reasoning": "kind"}']
    assert choose(judge.env, None).decide(QUESTION).reasoning == "kind"


@pytest.mark.parametrize(
    ("model", "answer", "named"),
    [
        ("gpt-6-luna", completion(verdict(True), "length"), "`length`"),
        ("gpt-6-luna", completion(verdict(True), "content_filter"), "`content_filter`"),
        ("gpt-6-luna", completion(None, refusal="I will not"), "`refusal`: I will not"),
        ("claude-haiku-5-5", message(verdict(True), "max_tokens"), "`max_tokens`"),
        ("claude-haiku-5-5", message(verdict(True), "model_context_window_exceeded"), "context_window"),
        ("claude-haiku-5-5", message(verdict(True), "refusal", stop_details={"category": "cyber"}), "cyber"),
        ("gpt-4o-mini", verdict(True), "retired"),
    ],
)
def test_a_reply_that_is_refused_or_cut_short_is_an_error_that_says_so(judge, model, answer, named):
    judge.answers = [answer]
    with pytest.raises(JudgeFailed, match=named):
        vendor(judge, model).decide(QUESTION)
    assert len(judge.requests) == 1


def test_another_endpoint_gets_none_of_the_headers_that_are_set_for_openai(judge, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "private-org")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer private-key\nX-Gateway-Key: private-too")
    new_key = {"POME_LLM_API_KEY": "unused-so-far"}  # a client reads the environment when it is made
    assert choose(judge.env | new_key, None).decide(QUESTION).passed
    [request] = judge.requests
    assert request["headers"]["authorization"] == "Bearer unused-so-far" and "private" not in str(request["headers"])
