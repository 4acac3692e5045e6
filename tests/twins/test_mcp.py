"""The MCP endpoint, against the rules of the streamable HTTP transport and the official SDK's types."""

import mcp_types
import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from tests.twins.helpers import Driver

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.mark.parametrize("version", HANDSHAKE_PROTOCOL_VERSIONS)
def test_every_revision_with_a_handshake_is_spoken(version):
    answer = Driver("slack")("POST /mcp", PING | {"method": "initialize", "params": {"protocolVersion": version}})
    assert mcp_types.InitializeResult.model_validate(answer["result"]).protocol_version == version


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (PING, {"origin": "http://localhost:6274", "mcp-protocol-version": "2025-06-18"}, 200),
        (PING, {"origin": "http://localhost.example"}, 403),
        (PING, {"mcp-protocol-version": "1999-01-01"}, 400),
        ({"jsonrpc": "2.0", "method": "notifications/initialized"}, {}, 202),
        ({"jsonrpc": "2.0", "id": 1, "result": {}}, {}, 202),
        ([], {}, 400),
        (b"{", {}, 400),
    ],
)
def test_the_transport_answers_with_the_specified_status_and_tapes_no_call(body, headers, status):
    api = Driver("stripe")
    api("POST /mcp", body, headers)
    assert (api.status, api.twin.evidence().calls()) == (status, [])


@pytest.mark.parametrize(("page", "more"), [(1, True), (2, False)])
def test_a_tool_says_when_there_is_another_page(page, more):
    params = {"name": "list_issues", "arguments": {"owner": "acme", "repo": "api", "perPage": 1, "page": page}}
    answer = Driver("github")("POST /mcp", PING | {"method": "tools/call", "params": params})
    assert ("next `page`" in mcp_types.CallToolResult.model_validate(answer["result"]).content[-1].text) == more
