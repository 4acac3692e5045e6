"""uvicorn's settings for the servers that agents call: a host's hooks and MCP relay, and the twins."""

from typing import Any

import uvicorn

# An agent thinks for long between calls. If its idle connection were closed just as it reused it, that call would fail.
KEEP_ALIVE_S = 24 * 60 * 60


def config_for_agents(application: Any, access_log: bool) -> uvicorn.Config:
    """Return the settings for a bare ASGI application. Without `access_log`, no server of the process has one."""
    return uvicorn.Config(
        application,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=access_log,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_S,
    )
