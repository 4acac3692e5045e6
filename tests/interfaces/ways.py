"""The interfaces through which a verb can be called, and the stack that they call."""

import json
import shlex
import urllib.error
import urllib.request
import uuid
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import psutil
from pydantic import BaseModel

from pomelo.core import stack
from pomelo.core.errors import PomeloError
from pomelo.core.records import Address
from pomelo.store import keys
from pomelo.store.connection import Store
from tests.stack.in_process import pom_in_process

DRIVER = "work/claude"  # the agent whose MCP tools are called
NEED_A_PROCESS = ("scenario run", "up", "restart", "down")  # they take signals, or start and end the stack


@dataclass
class Row:
    """One call, as each interface that has it is given it. `{name}` stands for a value that `arrange` returned."""

    command: str | None = None  # after `pom`
    words: str = ""  # after the command
    route: str | None = None
    method: str | None = None  # of `Client`
    tool: str | None = None
    signature: str | None = None
    fields: dict = field(default_factory=dict)
    own_fields: dict = field(default_factory=dict)  # by interface, in place of `fields`
    parts: dict = field(default_factory=dict)  # by interface: its answer, from the whole one
    arrange: object = None  # (world, way) -> values; it runs before each call
    expect: dict = field(default_factory=dict)  # what the whole answer holds
    shows: str = ""  # what a person reads
    effect: object = None  # (world, values) -> whether the call did its work
    status: int = 0
    varies: tuple = ()  # fields that differ from one call to the next
    options: str = ""  # before the command
    case: str = ""  # tells rows of one verb apart

    @property
    def name(self):
        return " ".join(filter(None, [self.command or self.route or self.method, self.case]))

    def ways(self):
        """The first gives the whole answer, with which the others are compared."""
        having = {
            "HTTP": self.route,
            "CLI --json": self.command,
            "Client": self.method,
            "Celery": self.signature,
            "MCP": self.tool,
            "CLI": self.command,
        }
        return [way for way, has in having.items() if has]


def filled(template, values):
    if isinstance(template, dict):
        return {name: filled(value, values) for name, value in template.items()}
    if isinstance(template, list):
        return [filled(value, values) for value in template]
    if not isinstance(template, str):
        return template
    for name, value in values.items():
        if template == f"{{{name}}}":
            return value
        template = template.replace(f"{{{name}}}", str(value))
    return template


def as_json(value):
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if value is None or isinstance(value, str | bool | dict):
        return value
    return [as_json(item) for item in value]


def post(url, body, headers):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json", **headers})
    try:
        with urllib.request.urlopen(request) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        return error.read().decode()


def parsed(text, lines):
    if lines:
        return [json.loads(line) for line in text.splitlines() if line]
    return json.loads(text)


class World:
    def __init__(self, project, signatures):
        self.project, self.client, self.signatures = project, project.client, signatures
        self.home = project.sandbox.home
        self.known = {}

    def start_driver(self):
        """Starts the agent in whose name the MCP tools are called."""
        driver = self.client.start("work", allowed_tools="Read").session
        self.driver = Address(project=driver.project, workspace="work", role="claude")
        path = next(word for word in psutil.Process(driver.pid).cmdline() if word.endswith("mcp.json"))
        config = json.loads(Path(path).read_text())
        if "secret" in config:  # the fake agent's
            self.mcp_server = {"url": config["url"], "headers": {"Authorization": f"Bearer {config['secret']}"}}
        else:
            self.mcp_server = config["mcpServers"]["pom"]

    def once(self, name, make):
        if name not in self.known:
            self.known[name] = make()
        return self.known[name]

    def new(self, prefix):
        return f"{prefix}-{uuid.uuid4().hex[:8]}"

    def call(self, row, way, values):
        """The answer as JSON, or for the CLI the text that it printed. An error is its code and message."""
        fields = filled(row.own_fields.get(way, row.fields), values)
        if way == "HTTP":
            return self.http(row.route, fields)
        if way == "Client":
            return self.python(row.method, fields)
        if way == "MCP":
            return self.mcp(row.tool, fields)
        if way == "Celery":
            answer = self.signatures.run(self.project, f"tasks.{row.signature}.s(**{fields!r})")
            answer.pop("raised", None)
            return answer
        words = [*row.options.split(), *row.command.split(), *filled(shlex.split(row.words), values), *way.split()[1:]]
        if way == "CLI" or row.command in NEED_A_PROCESS:
            done = self.project.pom(*words, timeout=120)
        else:  # each command runs as a process for its text, so its JSON need not pay for another start of Python
            done = pom_in_process(self.project, *words)
        assert done.returncode == row.status, f"{way}: {done.stdout}{done.stderr}"
        printed = done.stderr if row.status else done.stdout
        return printed if way == "CLI" else parsed(printed, lines=row.command == "agent watch")

    def http(self, route, fields):
        if route.startswith(("/v1/agent/", "/v1/ws/", "/v1/fleet/")):
            fields = {"cwd": str(self.project.path), **fields}
        if route in ("/v1/agent/start", "/v1/fleet/submit", "/v1/fleet/retry"):
            fields["env"] = self.project.sandbox.env
        url = stack.status(self.home)["api_url"] + route
        text = post(url, fields, {"Authorization": f"Bearer {self.home.token}"})
        return parsed(text, lines=route == "/v1/agent/watch")

    def python(self, method, fields):
        function = reduce(getattr, method.split("."), self.client)
        try:
            return as_json(function(*fields.pop("*", ()), **fields))
        except PomeloError as error:
            return error.to_wire()

    def mcp(self, tool, fields):
        Store(self.home.redis_url)._redis.delete(keys.rate(self.driver))  # an agent may send only once in 5 s
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": fields}}
        headers = {**self.mcp_server["headers"], "Accept": "application/json, text/event-stream"}
        result = json.loads(post(self.mcp_server["url"], call, headers))["result"]
        answer = json.loads(result["content"][0]["text"])
        assert result["isError"] == ("message" in answer), answer
        answer.pop("role", None)  # the tool repeats the one that it was given
        return answer
