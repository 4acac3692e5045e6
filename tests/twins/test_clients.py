"""The twins as their users meet them: through the MCP SDK, Claude Code and `pom twin`."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import httpx2
import jsonschema
import pytest

from pomelo import twins
from pomelo.agents import registry
from pomelo.testing import script
from pomelo.testing.model import ScriptedModel
from tests.twins.helpers import served

POM = Path(sys.executable).with_name("pom")


@pytest.mark.parametrize(
    ("name", "tool"), [("github", "get_me"), ("slack", "slack_whoami"), ("stripe", "retrieve_balance")]
)
def test_the_official_mcp_client_lists_and_calls_tools(name, tool):
    from mcp import Client  # here, since it is slow to load and every worker collects this file
    from mcp.client.streamable_http import streamable_http_client

    async def talk(twin):
        http = httpx2.AsyncClient(headers={"authorization": f"Bearer {twin.token}"}, trust_env=False, timeout=60)
        async with http, Client(streamable_http_client(twin.mcp_url, http_client=http)) as client:
            return (await client.list_tools()).tools, await client.call_tool(tool, {})

    with served(name) as twin:
        tools, result = asyncio.run(talk(twin))
    assert not result.is_error and json.loads(result.content[0].text)
    for listed in tools:
        jsonschema.Draft202012Validator.check_schema(listed.input_schema)
        assert listed.description and re.fullmatch(r"\w{1,50}", listed.name)
    assert [call["tool"] for call in twin.evidence().calls()] == [tool]


def test_claude_code_works_across_twins(tmp_path):
    steps = [
        script.tool("mcp__github__add_assignees", owner="acme", repo="api", issue_number=1, assignees=["bob"]),
        script.tool("mcp__slack__slack_send_message", channel_id="C_RANDOM", message="bob has it"),
        "::say done",
    ]
    names, model = ["github", "slack", "stripe"], ScriptedModel()
    env = {"HOME": str(tmp_path), "PATH": os.defpath, "ANTHROPIC_API_KEY": "dummy"}
    env |= {
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.server_port}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    }
    try:
        with twins.serve(map(twins.load_seed, names)) as run:
            (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": run.mcp_servers}))
            claude = registry.get("claude").bundled_program()
            command = [claude, "-p", "--mcp-config", "mcp.json", "--allowedTools", "mcp__github,mcp__slack"]
            subprocess.run(command, input="\n".join(steps), text=True, env=env, cwd=tmp_path, check=True, timeout=90)
    finally:
        model.close()
    for text in (
        "Issue #1 is assigned to `bob`",
        'A message in "random" contains "bob"',
        "No unsupported endpoint was called",
    ):
        assert twins.evaluate(twins.match(text, names), run.evidence()).passed, text


def test_pom_twin_start_serves_the_manuals_own_twin_from_an_entry_point(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "twins.md").read_text()
    (tmp_path / "notes_twin.py").write_text(re.search(r"```python\n(# notes_twin.py.*?)```", manual, re.DOTALL)[1])
    (info := tmp_path / "notes_twin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: notes-twin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pomelo.twins]\nnotes = notes_twin:SERVICE\n")
    (tmp_path / "seed.json").write_text('\ufeff{“notes”: ["milk"]}\r\n')
    command = [POM, "twin", "start", "notes", "--seed", "seed.json", "--json"]
    env = {"PYTHONPATH": str(tmp_path), "POM_HOME": str(tmp_path / "home")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path, env=env) as process:
        try:
            about = json.loads(process.stdout.readline())
            with httpx.Client(
                headers={"authorization": f"Bearer {about['token']}"}, trust_env=False, timeout=60
            ) as http:
                http.post(f"{about['mcp_url']}/tools/add_note", json={"text": "eggs"})
                assert [note["text"] for note in http.get(f"{about['rest_url']}/notes").json()] == ["milk", "eggs"]
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
def test_a_seed_with_a_number_that_json_lacks_is_refused(tmp_path, number):
    (tmp_path / "seed.json").write_text(f'{{"balances": [{{"available": {number}}}]}}')
    command = [POM, "twin", "start", "stripe", "--seed", "seed.json"]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert ended.returncode != 0
    assert f"seed.json: bad JSON: {number} is not a finite number" in ended.stderr
