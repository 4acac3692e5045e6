import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pomelo.agents.claude import binary, prompts
from pomelo.agents.claude.transcript import Transcript, TurnReader
from pomelo.core import documents, durations, mcp_configs, texts, wire
from pomelo.core.errors import Invalid
from pomelo.core.records import Workspace
from pomelo.core.requests import Start
from pomelo.fleet.requests import Spec
from pomelo.sessions import host_commands
from pomelo.workspaces import config
from tests.properties import seeded


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("500ms", 0.5), ("1.5m", 90), ("1h30m", 5400), (" 2 H ", 7200)]
)
def test_durations(text, seconds):
    assert durations.parse(text) == seconds


@seeded(100)
@given(st.text() | st.text("0123456789.hms -e"))
def test_any_text_is_a_finite_duration_or_a_clear_error(text):
    try:
        assert 0 <= durations.parse(text) < 1e15
    except Invalid as error:
        assert "bad duration" in str(error)


@seeded(100)
@given(st.text() | st.text("/!exit \n\r\x1b[~201\u200bq:"))
def test_no_prompt_can_end_its_paste_or_become_a_command(text):
    typed = prompts.as_text(text)
    assert "\x1b" not in typed and "\r" not in typed
    assert typed.strip() not in ("exit", ":q", "/exit") and not (prompts.can_paste(typed) and typed.startswith("!"))


@seeded(100)
@given(
    st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=5), st.lists(st.integers(1, 200), max_size=30)
)
def test_a_transcript_gives_the_same_turn_however_it_is_flushed(tmp_path_factory, texts, chunks):
    def assistant(name, text):
        message = {"id": name, "content": [{"type": "text", "text": text}], "usage": {"output_tokens": 3}}
        return {"type": "assistant", "message": message}

    def prompt(name):
        return {"type": "user", "promptId": name, "promptSource": "typed", "message": {"content": "hi"}}

    ours = [assistant("m", text) for text in texts]
    noise = [{"type": "api-request-blob", "message": {}}, {**assistant("s", "side"), "isSidechain": True}, [], None]
    entries = [
        prompt("before"),
        assistant("b", "old"),
        prompt("ours"),
        *noise,
        *ours,
        prompt("next"),
        assistant("n", "new"),
    ]
    data = b"not json\n" + "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries).encode()
    folder = tmp_path_factory.mktemp("transcript")
    reader = TurnReader(wire.Turn(turn=1, origin="human", prompt="hi"), "ours", Transcript(str(folder / "t")), folder)
    with open(folder / "t", "wb", buffering=0) as file:
        for size in [*chunks, len(data)]:
            file.write(data[:size])
            data = data[size:]
            reader.read()
    reader.take_changed()
    assert [item.text for item in reader.turn.items] == texts
    assert reader.turn.usage.output_tokens == 3


def test_a_reply_that_is_written_ahead_of_its_prompt_is_the_turns_and_an_older_one_is_not(tmp_path):
    entries = [
        {"type": "assistant", "timestamp": "2027-01-02T12:00:00.900Z", "message": {"id": "a", "content": "older"}},
        {"type": "assistant", "timestamp": "2027-01-02T12:00:01.100Z", "message": {"id": "b", "content": "ours"}},
        {"type": "user", "promptId": "p", "promptSource": "typed", "message": {"content": "hi"}},
        {"type": "system", "subtype": "turn_duration"},
    ]
    (tmp_path / "t").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    turn = wire.Turn(turn=1, origin="orchestrator", prompt="hi", started_at="2027-01-02T12:00:01.000Z")
    assert TurnReader(turn, "p", Transcript(str(tmp_path / "t")), tmp_path).has_reply("ours")
    assert [item.text for item in turn.items] == ["ours"]


def test_a_result_that_is_written_ahead_of_its_call_is_that_calls(tmp_path):
    contents = [
        ("user", [{"type": "tool_result", "tool_use_id": "call", "content": "refused", "is_error": True}]),
        ("user", "hi"),
        ("assistant", [{"type": "tool_use", "id": "call", "name": "Bash", "input": {}}]),
        ("assistant", "done"),
    ]
    lines = [json.dumps({"type": kind, "promptId": "p", "message": {"content": content}}) for kind, content in contents]
    (tmp_path / "t").write_text("\n".join([*lines, ""]))
    turn = wire.Turn(turn=1, origin="orchestrator", prompt="hi")
    assert TurnReader(turn, "p", Transcript(str(tmp_path / "t")), tmp_path).has_reply("done")
    assert (turn.items[0].result, turn.items[0].is_error) == ("refused", True)


def test_neither_an_odd_entry_nor_a_full_disk_keeps_a_turn_from_its_reply(tmp_path):
    large = "x" * 100_000
    contents = [
        ("user", "hi"),
        ("assistant", [{"type": "tool_use", "id": "call", "name": "Bash", "input": {}}]),
        ("user", [{"type": "tool_result", "tool_use_id": "call", "content": large}]),
        ("assistant", [{"kind": "new"}]),
        ("assistant", "done"),
    ]
    lines = [json.dumps({"type": kind, "promptId": "p", "message": {"content": content}}) for kind, content in contents]
    (tmp_path / "t").write_text("\n".join([*lines, ""]))
    unwritable = tmp_path / "t" / "results"
    reader = TurnReader(
        wire.Turn(turn=1, origin="human", prompt="hi"), "p", Transcript(str(tmp_path / "t")), unwritable
    )
    assert reader.has_reply("done") and reader.turn.items[0].result == large


def test_half_a_surrogate_pair_does_not_lose_its_entry(tmp_path):
    (tmp_path / "t").write_text('{"type": "user", "cut": "a\\ud83d"}\n')
    assert [entry["cut"] for entry in Transcript(str(tmp_path / "t")).new_entries()] == ["a?"]


@pytest.mark.parametrize(
    "text",
    [
        "agents:\n  policy: ./p.sh\n  policy_timeout_sec: 2\n",
        "\ufeffagents:\r\n  policy: ./p.sh  \r\n\r\n  policy_timeout_sec: '2'\r\n",
        "---\nAgents:\n  Policy: ./p.sh\n  policy-timeout-sec: 2s\nworkspace:\nother: [1]\n",
    ],
)
def test_a_config_as_people_save_it(tmp_path, text):
    (tmp_path / "pom.yml").write_bytes(text.encode())
    agents = config.load(tmp_path).agents
    assert (agents.policy, agents.policy_timeout) == ("./p.sh", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agents:\npolicy: ./p.sh\n", "indented under"),
        ("agent:\n  policy: ./p.sh\n", "agent.policy"),
        ("agents:\n  policy: ./p.sh\nagents:\n  max_started: 1\n", ":3: .*twice"),
        ("agents:\n  policy: [a]\n", "agents.policy"),
        ("agents:\n\tpolicy: x\n", ":2: bad YAML.*not tabs"),
        ("```yaml\nagents: {policy: x}\n```\n", ":1: .*Markdown fence"),
        ("agents:\n  policy:\xa0x\n  max_started: 1\n", "no-break space"),
        ("agents:\n  project_config:\xa0true\n", "no-break space"),
        ("just words", "key: value"),
    ],
)
def test_a_config_that_would_lose_its_policy_is_an_error(tmp_path, text, message):
    (tmp_path / "pom.yml").write_text(text)
    with pytest.raises(Invalid, match=message):
        config.load(tmp_path)


def test_documents_past_a_limit_are_refused(tmp_path):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    for parse, text in [
        (documents.parse_yaml, bomb),
        (documents.parse_yaml, "a: &a [*a]"),
        (documents.parse_yaml, "[" * 100_000),
        (documents.parse_json, "[" * 101 + "]" * 101),
        (documents.parse_json, "[" * 100_000),
    ]:
        with pytest.raises(Invalid, match="limit"):
            parse(text, "file")
    assert documents.parse_json("[" * 100 + "]" * 100, "file") == documents.parse_yaml("[" * 100 + "]" * 100, "file")
    with open(tmp_path / "big", "wb") as file:
        file.truncate(2**33)
    with pytest.raises(Invalid, match="20 MiB"):
        texts.read(tmp_path / "big")


@pytest.mark.parametrize(("typed", "leftover"), [("fix it", "and "), ("修复登录", "删除"), ("исправь", "не ")])
def test_a_prompt_with_a_leftover_is_another_prompt_in_any_script(typed, leftover):
    assert prompts.is_same(typed, f"{typed}\u200b ") and not prompts.is_same(typed, leftover + typed)


def test_only_versions_known_to_fail_closed_may_run_a_policy():
    assert not binary.unfit_for_policy("2.1.358 (Claude Code)") and not binary.unfit_for_policy("2.10.0")
    assert binary.unfit_for_policy("2.1.9") and binary.unfit_for_policy("")


def test_a_tool_is_known_in_any_letter_case():
    limits = dict.fromkeys(("tools", "allowed_tools", "disallowed_tools"), "bash(rm:*), WEBFETCH mcp__docs__Read")
    spelled = {name: ["Bash(rm:*)", "WebFetch", "mcp__docs__Read"] for name in limits}
    workspace = Workspace(project="p", name="work", node="n", root="/")
    assert host_commands.start(Start(**limits), workspace).limits.stated() == spelled
    assert Spec(id="a", prompt="work", **limits).stated() == spelled


@pytest.mark.parametrize(
    "server",
    [
        '{"env": {"API_KEY": "VALUE"}}',
        '{"env": {"DATABASE": "postgres://app:VALUE@db/app"}}',
        '{"url": "https://example.com/mcp?a=1&api_key=VALUE"}',
        '{"args": ["serve", "--token", "VALUE", "--key-file", "a.pem"]}',
        '{"args": ["--token=VALUE", "--max-tokens", "4096", "--ssh-key", "~/.ssh/id", "--api-key-env", "KEY"]}',
        '{"args": ["--header", "X-Api-Key:VALUE", "--project-key", "ENG"]}',
        '{"url": "https://VALUE@example.com/mcp"}',
        '{"args": ["--header", "Authorization: Bearer VALUE"]}',
    ],
)
def test_an_mcp_config_travels_with_a_variable_and_never_with_a_credential(server):
    mcp_configs.refuse_credentials({"mcpServers": {"docs": json.loads(server.replace("VALUE", "${ON_THE_NODE}"))}})
    with pytest.raises(Invalid, match="would pass through Redis") as refusal:
        mcp_configs.refuse_credentials({"mcpServers": {"docs": json.loads(server)}})
    assert "VALUE" not in str(refusal.value)
