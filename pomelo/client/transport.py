"""JSON over HTTP to a node's API. It loads nothing heavy, and repeats a call safely across a restart."""

import errno
import http.client
import json
import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any
from urllib.parse import urlsplit

from pomelo import __version__
from pomelo.client.deadline import Deadline
from pomelo.core import deadlines, platform
from pomelo.core.errors import Invalid, PomeloError, TimedOut, Unavailable, from_wire
from pomelo.core.settings import Home

Json = dict[str, Any]
COLD_START_S = 30  # what a call that had to start the stack is allowed at least
_BROKEN = (OSError, http.client.HTTPException)


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("pomelo")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


class Transport:
    """Safe to share between threads. Without a `url` it uses the local stack, and starts it if it is down."""

    patience: float = 60  # seconds for which a call with no timeout is repeated while a part of the stack is down

    def __init__(
        self,
        cwd: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        project: str | None = None,
        workspace: str | None = None,
        home: str | os.PathLike[str] | None = None,
        env: dict[str, str] | None = None,
    ) -> None:
        variables = os.environ if env is None else env
        self.home = Home(home) if home else Home.find()
        self.url = url or (None if home or not variables.get("POM_URL") or Home.enclosing() else variables["POM_URL"])
        self.token = token or variables.get("POM_TOKEN", "")
        self.cwd = os.path.abspath(cwd or ".")
        self.project, self.workspace, self.env = project or variables.get("POM_PROJECT"), workspace, env
        self._idle: list[http.client.HTTPConnection] = []
        if self.url and (urlsplit(self.url).scheme not in ("http", "https") or not urlsplit(self.url).hostname):
            raise Invalid(f"POM_URL must look like http://host:port, not {self.url!r}")

    def scope(self, private: bool = False) -> Json:
        """The fields of `requests.Scope`; with `private`, also the environment, which only a local node gets."""
        fields: Json = {"workspace": self.workspace, "request_id": os.urandom(16).hex()}
        if private and not self.url:
            fields["env"] = dict(os.environ if self.env is None else self.env)
        if self.project:
            return {**fields, "project": self.project}
        if not self.url:
            return {**fields, "cwd": self.cwd}
        from pomelo.workspaces import projects

        project = projects.find(self.cwd)
        fields["policy"] = project.policy != "none"
        return {**fields, "project": project.id, "here": projects.current_branch(project, self.cwd)}

    def within(self, timeout: float | str | None) -> AbstractContextManager[None]:
        """The calls inside share this timeout, in place of their own.

        Where a part of the stack hangs, they raise TimedOut a few seconds after it. None means no limit.
        """
        return Deadline.shared(timeout)

    def call(self, path: str, fields: Json, private: bool = False) -> Json:
        """Posts the fields that are not None, with the scope. Raises the API's error."""
        return self.post(path, self.body(fields, private))

    def body(self, fields: Json, private: bool = False) -> Json:
        scope = self.scope(private)
        if scope["workspace"] and fields.get("workspace") not in (None, scope["workspace"]):
            raise Invalid(f"the command names two workspaces, {scope['workspace']} and {fields['workspace']}")
        return {name: value for part in (scope, fields) for name, value in part.items() if value is not None}

    def post(self, path: str, body: Json) -> Json:
        reply: Json = json.loads(self.post_unparsed(path, body))
        return reply

    def post_unparsed(self, path: str, body: Json) -> bytes:
        """The answer's JSON as it came, for a caller that only prints it."""
        connection, _, content = self._request(path, body, Deadline.of_call(path, body), streaming=False)
        self._idle.append(connection)
        return content

    def stream(self, path: str, body: Json) -> tuple[http.client.HTTPMessage, Iterator[bytes]]:
        """The headers and the lines of a streamed answer. A break in it raises Unavailable."""
        return self._stream(path, body, Deadline.of_call(path, body))

    def events(self, fields: Json) -> Iterator[bytes]:
        """Event lines from now on, each once, across restarts of the API. It has begun when this returns."""
        path, body = "/v1/agent/watch", self.body(fields)
        deadline = Deadline.of_call(path, body)
        headers, first = self._stream(path, body, deadline)
        resume = {**body, "after": int(headers["Pom-Seq"]), "turn": int(headers["Pom-Turn"] or 0) or None}

        def resuming(lines: Iterator[bytes]) -> Iterator[bytes]:
            last = b"{}"
            while True:
                try:
                    for line in lines:
                        last = line if b'"seq":' in line else last  # live text has none
                        yield line
                    return
                except Unavailable:
                    self._still_up()
                    resume["after"] = json.loads(last).get("seq", resume["after"])
                    deadline.allow(deadlines.CLIENT_GRACE_S)  # a slow reader may notice the break late
                    lines = self._stream(path, deadline.shorten(resume), deadline)[1]

        return resuming(first)

    def headers(self) -> dict[str, str]:
        own = {"Content-Type": "application/json", "Pom-Version": __version__}
        return {**own, "Authorization": f"Bearer {self.token}"} if self.url else own

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _stream(self, path: str, body: Json, deadline: Deadline) -> tuple[http.client.HTTPMessage, Iterator[bytes]]:
        connection, response, _ = self._request(path, body, deadline, streaming=True)

        def read() -> bytes:
            if connection.sock:  # a replay may outlast the timeout, for as long as it flows
                connection.sock.settimeout(deadline.patience(at_least=deadlines.CLIENT_GRACE_S))
            return response.read1(1 << 20)  # unlike readline, it tells a break from the end

        def lines() -> Iterator[bytes]:
            try:
                rest = b""
                while chunk := read():
                    *whole, rest = (rest + chunk).split(b"\n")
                    yield from filter(None, whole)
                if response.length:  # read1 does not notice that a body of known length was cut short
                    raise http.client.IncompleteRead(rest)
                if rest:
                    yield rest
            except _BROKEN as error:
                if isinstance(error, TimeoutError) and deadline.has_passed:
                    raise self._timed_out(error) from None
                raise Unavailable("the stream broke") from None
            finally:
                connection.close()

        return response.headers, lines()

    def _request(
        self, path: str, body: Json, deadline: Deadline, streaming: bool
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse, bytes]:
        target = urlsplit(self.url or "").path.rstrip("/") + path
        reached, give_up = False, 0.0
        while True:
            connection, began = self._connection(), time.monotonic()
            try:
                if connection.sock is None:
                    self._connect(connection, deadline, repeating=reached)
                reached = True
                connection.sock.settimeout(deadline.patience())
                connection.request("POST", target, json.dumps(body).encode(), self.headers())
                response = connection.getresponse()
                content = b"" if streaming and response.status == 200 else response.read()
                if response.status == 200:
                    return connection, response, content
                raise _error(response.status, content)
            except (*_BROKEN, Unavailable) as error:
                connection.close()
                self.close()
                if deadline.has_passed:
                    raise self._timed_out(error) from None
                if not give_up or (time.monotonic() - began > 5 and not isinstance(error, Unavailable)):
                    give_up = time.monotonic() + self.patience
                waits_for_timeout = deadline.is_set and self.patience > 0
                if time.monotonic() >= give_up and not waits_for_timeout:
                    raise (
                        error if isinstance(error, Unavailable) else Unavailable(f"the API does not answer: {error}")
                    ) from None
                if isinstance(error, Unavailable) and not self.url:
                    self._still_up()
                    with suppress(Unavailable):
                        self._start(deadline)  # in case it is the supervisor that is gone
                time.sleep(0.05)
                body = deadline.shorten(body)
            except PomeloError:
                connection.close()
                raise

    def _connection(self) -> http.client.HTTPConnection:
        with suppress(IndexError):
            while _is_closed(connection := self._idle.pop()):
                connection.close()
            return connection
        if not self.url:
            return _UnixConnection(self.home.socket("api"))
        parts = urlsplit(self.url)
        return (http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection)(parts.netloc)

    def _connect(self, connection: http.client.HTTPConnection, deadline: Deadline, repeating: bool) -> None:
        connection.timeout = deadline.patience()
        try:
            connection.connect()
        except OSError as error:
            if error.errno == errno.EMFILE:  # many threads of this process wait at once
                platform.raise_file_limit()
                raise
            if deadline.has_passed or (self.url and repeating):
                raise
            if self.url:
                raise PomeloError(f"cannot reach {self.url}: {error.strerror or error}") from None
            if repeating:
                self._still_up()
            connection.close()
            self._start(deadline)
            connection.connect()
        if self.url:
            platform.keep_alive(connection.sock)

    def _start(self, deadline: Deadline) -> None:
        from pomelo.core import stack

        if stack.ensure_up(self.home, self.env, deadline.patience()):
            deadline.allow(COLD_START_S)

    def _timed_out(self, error: Exception) -> TimedOut:
        from pomelo.core import stack

        cause = str(error) if isinstance(error, Unavailable) else "the API does not answer"
        if not self.url:
            cause = stack.name_stuck(self.home) or cause
        return TimedOut(f"timed out: {cause}; {deadlines.MAY_TAKE_EFFECT}")

    def _still_up(self) -> None:
        """A call that `pom down` cut short must not start the stack again."""
        if not self.url and not os.path.exists(self.home.socket("api")):
            raise PomeloError("the stack was stopped; `pom up` starts it again")


def _is_closed(connection: http.client.HTTPConnection) -> bool:
    """An idle connection has something to read only when the other end has closed it."""
    if connection.sock is None:
        return True
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return bool(poller.poll(0))


def _error(status: int, content: bytes) -> PomeloError:
    try:
        return from_wire(json.loads(content))
    except (ValueError, KeyError, TypeError):
        kind = Unavailable if status in (502, 503, 504) else PomeloError
        return kind(f"the API answered with HTTP {status}; see `pom logs api`")
