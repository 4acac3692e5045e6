"""The scripted model, as the vendor's own SDK and the real Claude Code see it."""

import json

import pytest

from pomelo.testing import failures
from pomelo.testing.model import ScriptedModel
from pomelo.testing.sandbox import eventually

TOOLS = [{"name": "Bash", "input_schema": {"type": "object"}}]


@pytest.fixture(scope="module")
def model():
    model = ScriptedModel()
    yield model
    model.close()


def stream(model, script):
    import anthropic  # slow, and each process of a parallel run collects this file

    client = anthropic.Anthropic(base_url=model.url, api_key="dummy", max_retries=0)
    messages = [{"role": "user", "content": script}]
    with client.messages.stream(model="any", max_tokens=10, tools=TOOLS, messages=messages) as streamed:
        return list(streamed.text_stream), streamed.get_final_message()


def test_a_reply_streams_in_many_deltas_with_its_thinking_usage_and_stop_reason(model):
    words = "one two three four five six seven eight nine ten"
    script = f'::usage {{"input_tokens": 50000, "output_tokens": 7}}\n::think hmm, well\n::stop refusal\n::say {words}'
    deltas, message = stream(model, script)
    assert len(deltas) > 5
    assert "".join(deltas) == words
    assert (message.content[0].thinking, message.stop_reason) == ("hmm, well", "refusal")
    assert (message.usage.input_tokens, message.usage.output_tokens) == (50000, 7)


def test_a_tool_call_streams_as_pieces_of_json(model):
    _, message = stream(model, '::tool Bash {"command": "echo \\"é\\" and a good deal more"}')
    assert (message.content[0].input, message.stop_reason) == ({"command": 'echo "é" and a good deal more'}, "tool_use")


def test_an_error_has_its_body_and_headers_and_can_pass(model):
    import anthropic

    script = '::error 429 {"times": 1}\n::error 529 {"times": 1, "at": "stream"}\n::say through'
    with pytest.raises(anthropic.RateLimitError) as limited:
        stream(model, script)
    assert limited.value.response.headers["retry-after"] == "1"
    assert limited.value.body["error"] == {"type": "rate_limit_error", "message": failures.RATE_LIMIT.message}
    with pytest.raises(anthropic.APIStatusError, match="overloaded_error") as overloaded:
        stream(model, script)
    assert overloaded.value.status_code == 200
    assert stream(model, script)[1].content[0].text == "through"


def test_claude_with_its_own_retries_outlasts_errors_and_asks_for_the_rest_of_a_cut_reply(project):
    client = project.client
    client.env = {name: value for name, value in project.sandbox.env.items() if name != "CLAUDE_CODE_MAX_RETRIES"}
    handle = client.start("work").session.handle
    flaky = '::error 529 {"times": 1}\n::error 500 {"times": 1, "at": "drop"}\n::think fine\n::say through'
    assert client.ask(handle, flaky).result.text == "through"
    assert len(project.model.requests) == 3
    turn = client.ask(handle, "::stop max_tokens\n::say first half\n::say second half").result
    assert " ".join(item.text for item in turn.items).replace(" ", "") == "firsthalfsecondhalf"


def test_claude_code_in_a_scratch_stack_does_not_try_to_clone_its_marketplace(project, handle):
    config = project.sandbox.user_home / ".claude.json"
    reason = eventually(lambda: json.loads(config.read_text()).get("officialMarketplaceAutoInstallFailReason"))
    assert reason == "policy_blocked"
