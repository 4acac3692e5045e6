"""The twins of one run, and how its agent reaches them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from pomelo.twins.engine.evidence import Evidence
from pomelo.twins.engine.seeds import Seed
from pomelo.twins.engine.twin import Twin, new_token
from pomelo.twins.engine.wire import Json


@dataclass(frozen=True)
class Run:
    """The twins of one run, by name.

    Each has a `rest_url` and an `mcp_url`, and all take one token.
    """

    token: str
    twins: dict[str, Twin]

    @property
    def env(self) -> dict[str, str]:
        """The twins' part of the agent's environment. `POME_TASK` and the rest are the runner's."""
        env = {"POME_TWIN_NAMES": ",".join(self.twins), "POME_AUTH_TOKEN": self.token}
        for name, twin in self.twins.items():
            prefix = f"POME_{name.upper().replace('-', '_')}"
            env[f"{prefix}_REST_URL"] = twin.rest_url
            env[f"{prefix}_MCP_URL"] = twin.mcp_url
            env[f"{prefix}_TOKEN"] = self.token
            env |= twin.service.dialect.environment(twin.rest_url, self.token)
        return env

    @property
    def mcp_servers(self) -> dict[str, Json]:
        """The value of `mcpServers` in Claude Code's `--mcp-config`."""
        headers = {"Authorization": f"Bearer {self.token}"}
        return {name: {"type": "http", "url": t.mcp_url, "headers": headers} for name, t in self.twins.items()}

    def evidence(self) -> dict[str, Evidence]:
        """Return a new snapshot of each twin.

        Take it once, after `serve` has ended, and keep it.
        """
        return {name: twin.evidence() for name, twin in self.twins.items()}


@contextmanager
def serve(seeds: Iterable[Seed], port: int = 0, token: str | None = None) -> Iterator[Run]:
    """Serve a fresh twin of each seed until the block ends. This is safe from many threads at once.

    `port` and `token` fix what is otherwise picked afresh; further twins take the ports that
    follow.
    """
    from pomelo.twins.engine.server import listening  # checking a scenario need not import a web server

    token = token or new_token()
    run = Run(token, {seed.twin: Twin(seed, token) for seed in seeds})
    with ExitStack() as stack:
        for index, twin in enumerate(run.twins.values()):
            own_port = port + index if port else 0
            stack.enter_context(listening(twin, own_port))
        yield run
