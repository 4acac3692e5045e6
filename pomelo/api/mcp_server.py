"""Serves `mcp_tools` on the official SDK. Importing that takes most of a second, so the API does it in a thread."""

from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from pomelo import __version__
from pomelo.api import mcp_tools
from pomelo.api.agents import Agents
from pomelo.api.services import Services
from pomelo.workers.http import MAX_MCP_BYTES, REQUEST_ID_HEADER


def manager(services: Services) -> StreamableHTTPSessionManager:
    """Return the SDK's handler of MCP requests. `app.McpEndpoint` identifies each caller first."""
    listed = types.ListToolsResult(
        tools=[
            types.Tool(
                name=name,
                description=tool.description,
                input_schema=tool.arguments.model_json_schema(),
                annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
            )
            for name, tool in mcp_tools.TOOLS.items()
        ]
    )

    async def list_tools(context: Any, _: Any) -> types.ListToolsResult:
        # The host holds a session's first prompt back until its agent has asked for the tools.
        await services.call(services.host.session_of_secret, context.request.state.secret, lists_tools=True)
        return listed

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        agents = Agents(services, context.request.state.caller)
        request_id = context.request.headers.get(REQUEST_ID_HEADER)
        text, failed = await mcp_tools.call(agents, params.name, params.arguments or {}, request_id)
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    server: Server[Any] = Server("pom", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    # Stateless, so that an agent's connection outlives a restart of the API.
    return StreamableHTTPSessionManager(
        server,
        json_response=True,
        stateless=True,
        json_cancel_on_disconnect=True,
        max_request_body_size=MAX_MCP_BYTES,
    )
