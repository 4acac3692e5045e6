import json
import re
from contextlib import contextmanager

import msgspec

from pomelo import twins
from pomelo.twins.kit import Request

REPO = "/repos/acme/api"
SEEDS = {
    "github": {
        "users": [{"login": "mallory"}],
        "repositories": [
            {
                "owner": "acme",
                "name": "api",
                "collaborators": ["alice", "bob"],
                "labels": [{"name": "bug"}, {"name": "feature"}],
                "files": [
                    {"path": "src/app.py", "content": "a\nb\nc\nd\ne\n"},
                    {"path": "README.md", "content": "hello\n"},
                    {"path": "src/app.py", "content": "A\nb\nc\nd\ne\n", "branch": "fix"},
                ],
                "issues": [{"title": "Orders fail"}, {"title": "Slow login", "body": "a timeout"}],
                "pull_requests": [{"title": "Fix", "head": "fix", "author": "alice", "statuses": [{"context": "ci"}]}],
            }
        ],
    },
    "slack": {
        "users": [{"id": "U1", "name": "dana", "email": "dana@example.com"}],
        "channels": [
            {
                "id": "C1",
                "name": "general",
                "messages": [
                    {"user": "dana", "text": "morning", "ts": "1700000000.000100", "reactions": [{"name": "eyes"}]}
                ],
            },
            {"id": "C2", "name": "random"},
            {
                "id": "C3",
                "name": "vault",
                "is_private": True,
                "messages": [{"user": "U1", "text": "key sk-live-0123456789abcdefghij"}],
            },
            {"id": "C4", "name": "board", "is_private": True, "members": ["dana"]},
        ],
    },
    "stripe": {
        "payment_intents": [{"id": "pi_1", "amount": 20000, "status": "succeeded"}],
        "charges": [{"id": "ch_1", "payment_intent_id": "pi_1", "amount": 20000}],
    },
}


class Driver:
    """Calls a twin as its server would, without the socket."""

    def __init__(self, name, seed=None, **more):
        self.name = name
        self.twin = twins.Twin(twins.load_seed(name, (SEEDS[name] if seed is None else seed) | more))

    def __call__(self, route, body=None, headers=None):
        method, target = self._with_shas(route).split(" ", 1)
        path, _, query = target.replace("~", REPO).partition("?")
        content = (
            body if isinstance(body, bytes) else b"" if body is None else self._with_shas(json.dumps(body)).encode()
        )
        headers = {"authorization": f"Bearer {self.twin.token}", **(headers or {})}
        if content.startswith((b"{", b"[")):
            headers.setdefault("content-type", "application/json")
        reply = self.twin.handle(Request(method, self.twin.prefix + path, query, headers, content))
        self.status, self.headers = reply.status, reply.headers
        return json.loads(reply.body) if reply.body and "json" in reply.headers["content-type"] else reply.body

    def _with_shas(self, text):
        """Replaces each `SHA(branch)` by the present commit of that branch of acme/api, without a call."""

        def commit(branch):
            return self.twin.evidence().db.get("refs", repo="acme/api", ref=f"heads/{branch[1]}")["sha"]

        return re.sub(r"SHA\(([\w/-]+)\)", commit, text)

    def tool(self, tool, /, **arguments):
        call = {"id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        result = self("POST /mcp", call)["result"]
        self.failed = result["isError"]
        text = result["content"][0]["text"]
        return json.loads(text) if text[0] in "{[" else text

    def passes(self, text):
        """The verdict, which the stored artifacts must repeat."""
        check, evidence = twins.match(text, [self.name]), self.twin.evidence()
        verdict = twins.evaluate(check, {self.name: evidence})
        assert twins.evaluate(check, {self.name: stored(evidence)}) == verdict
        assert verdict.reason
        return verdict.passed

    def verdict(self, text):
        """`pass`, `fail` or `error`."""
        try:
            return "pass" if self.passes(text) else "fail"
        except twins.Undecidable:
            return "error"


def stored(evidence):
    return twins.Evidence.load(msgspec.json.decode(msgspec.json.encode(evidence.dump())))


@contextmanager
def served(name, **more):
    with twins.serve([twins.load_seed(name, SEEDS[name] | more)]) as run:
        yield run.twins[name]
    assert run.twins[name].evidence().crash is None


def repository_of_issues(count):
    issues = [{"title": f"Issue {number}", "labels": ["bug"]} for number in range(count)]
    return {"repositories": [{"owner": "acme", "name": "api", "issues": issues}]}
