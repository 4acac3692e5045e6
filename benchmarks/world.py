"""A stack that holds a stated amount of everything, and the ways to call it."""

import json
import signal
import uuid

import pexpect
from app import SHOWN
from peers import BarePty
from scenarios import AGENT, scenario
from sessions import POM, launch_file, poster, run

from pomelo.core import stack
from pomelo.core.records import Address
from pomelo.store import keys
from pomelo.store.connection import Store
from pomelo.testing.script import tool

DRIVER, PEER = "work/claude", "work/peer"


class World:
    """`work/peer` has the long conversation. `work/claude` started it, so its MCP tools can drive it."""

    def __init__(self, sandbox, page, scale):
        self.turns = self.workspaces = 100 * scale
        self.tickets = self.lines = self.issues = 1000 * scale
        self.runs, self.new = 20 * scale, None
        files = {"agent.sh": AGENT, "small.md": scenario(2), "large.md": scenario(self.issues)}
        self.project, self.page = sandbox.project(files), page
        self.client, self.store = self.project.client, Store(sandbox.home.redis_url)
        self.id = self.client.start("work", allowed_tools="Bash").session.project
        self.url, json_body = stack.status(sandbox.home)["api_url"], {"Content-Type": "application/json"}
        self._post = poster(self.url, {**json_body, "Authorization": f"Bearer {sandbox.home.token}"})
        server = launch_file(self.project, DRIVER, "mcp.json")["mcpServers"]["pom"]
        self._mcp = poster(server["url"], {**server["headers"], **json_body, "Accept": "application/json, */*"})
        page.goto(f"{self.url}/?code={self.client.post('/v1/app/link', {})['code']}")
        page.get_by_text(DRIVER).first.wait_for()
        page.goto("about:blank")

    def fill(self):
        self.mcp("agent_start", role="peer", allowed_tools=[])
        self.bare = BarePty(self.project)
        self.client.takeover(PEER)
        for _ in range(self.turns):
            self.last_words = uuid.uuid4().hex
            self.client.ask(PEER, f"::say {self.last_words}", as_person=True)
            self.bare.ask()
        for number in range(self.workspaces):
            self.client.create_workspace(f"w{number}")
        change = {"id": "real", "prompt": tool("Bash", command=f"seq {self.lines} > numbers"), "allowed_tools": "Bash"}
        assert self.client.fleet.wait(self.client.fleet.submit([change]).batch).ok
        self.batches = [self.client.scenarios.run("small.md", agent="sh agent.sh", runs=self.runs).batch for _ in "ab"]

    def hand_to(self, way):
        """The driving agent for MCP, with its rate limit lifted; else a person, as whom the others then call."""
        self.client.wait(PEER, until="idle")
        (self.client.release if way == "MCP" else self.client.takeover)(PEER)
        self.store._redis.delete(keys.rate(Address(project=self.id, workspace="work", role="claude")))

    def pom(self, *words):
        return run(self.project, POM, *words)()

    def until_shown(self, words, text):
        child = pexpect.spawn(POM, words, cwd=self.project.path, env=self.project.sandbox.env, dimensions=(48, 160))
        child.expect_exact(text)
        child.kill(signal.SIGKILL)
        child.wait()
        child.ptyproc.delayafterclose = 0
        child.close()
        return child.after

    def http(self, route, **fields):
        return self._post({"cwd": str(self.project.path), **fields}, f"/v1/{route}")

    def mcp(self, name, **arguments):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        result = json.loads(self._mcp(call))["result"]
        assert not result["isError"], result
        return result["content"][0]["text"]

    def task(self, name, *arguments, **options):
        from pomelo import tasks

        return getattr(tasks, name).s(*arguments, cwd=str(self.project.path), **options).delay().get()

    def app(self, address, selector, text):
        """From a blank page until the text is drawn."""
        self.page.goto(f"{self.url}/#/{address}", wait_until="commit")
        return self.page.evaluate(SHOWN, [selector, text])
