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
RETRY_S = 0.05
HEALTHY_AFTER_S = 5  # a connection that lasted this long had a working API, so its break is a new outage
_WATCH = "/v1/agent/watch"
_BROKEN = (OSError, http.client.HTTPException)


def without_none(fields: Json) -> Json:
    """Return the fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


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
        self.url = url or None
        if not url and not home and variables.get("POM_URL") and not Home.enclosing():
            self.url = variables["POM_URL"]  # a process that a stack runs always calls that stack
        self.token = token or variables.get("POM_TOKEN", "")
        self.cwd = os.path.abspath(cwd or ".")
        self.project = project or variables.get("POM_PROJECT")
        self.workspace = workspace
        self.env = env
        self._idle: list[http.client.HTTPConnection] = []
        if self.url:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise Invalid(f"POM_URL must look like http://host:port, not {self.url!r}")

    def scope(self, private: bool = False) -> Json:
        """Return the fields of `requests.Scope`. With `private`, a local node also gets the environment."""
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
        """Make the calls inside the block share this timeout, in place of their own.

        Where a part of the stack hangs, they raise TimedOut a few seconds after it. None means no limit.
        """
        return Deadline.shared(timeout)

    def call(self, path: str, fields: Json, private: bool = False) -> Json:
        """Post the `body` of those fields, and return the answer or raise the API's error."""
        return self.post(path, self.body(fields, private))

    def body(self, fields: Json, private: bool = False) -> Json:
        """Return the scope and the fields as one request, without those that are None."""
        scope = self.scope(private)
        if scope["workspace"] and fields.get("workspace") not in (None, scope["workspace"]):
            raise Invalid(f"the command names two workspaces, {scope['workspace']} and {fields['workspace']}")
        return without_none(scope) | without_none(fields)

    def post(self, path: str, body: Json) -> Json:
        """Post the body as it is, and return the answer or raise the API's error."""
        reply: Json = json.loads(self.post_unparsed(path, body))
        return reply

    def post_unparsed(self, path: str, body: Json) -> bytes:
        """Return the answer's JSON as it came, for a caller that only prints it."""
        connection, _, content = self._request(path, body, Deadline.of_call(path, body), streaming=False)
        self._idle.append(connection)
        return content

    def events(self, fields: Json) -> Iterator[bytes]:
        """Return event lines from now on, each once, across restarts of the API. The watch has begun on return."""
        body = self.body(fields)
        deadline = Deadline.of_call(_WATCH, body)
        headers, lines = self._stream(_WATCH, body, deadline)
        turn = int(headers["Pom-Turn"] or 0) or None
        resume = {**body, "after": int(headers["Pom-Seq"]), "turn": turn}
        return self._resuming(lines, resume, deadline)

    def headers(self) -> dict[str, str]:
        """Return the HTTP headers of a call. Only a call over TCP carries the token."""
        headers = {"Content-Type": "application/json", "Pom-Version": __version__}
        if self.url:
            headers["Authorization"] = f"Bearer {self.token}"
        return headers

    def close(self) -> None:
        """Close the connections that are kept for later calls."""
        while self._idle:
            self._idle.pop().close()

    def _resuming(self, lines: Iterator[bytes], resume: Json, deadline: Deadline) -> Iterator[bytes]:
        """Yield a watch's lines. After a break, post `resume` to go on after the last event that came."""
        last_event = b"{}"
        while True:
            try:
                for line in lines:
                    if b'"seq":' in line:  # live text has none
                        last_event = line
                    yield line
                return
            except Unavailable:
                self._require_not_stopped()
                resume["after"] = json.loads(last_event).get("seq", resume["after"])
                deadline.allow(deadlines.CLIENT_GRACE_S)  # a slow reader may notice the break late
                _, lines = self._stream(_WATCH, deadline.shorten(resume), deadline)

    def _stream(self, path: str, body: Json, deadline: Deadline) -> tuple[http.client.HTTPMessage, Iterator[bytes]]:
        connection, response, _ = self._request(path, body, deadline, streaming=True)
        return response.headers, self._lines(connection, response, deadline)

    def _lines(
        self, connection: http.client.HTTPConnection, response: http.client.HTTPResponse, deadline: Deadline
    ) -> Iterator[bytes]:
        """Yield the lines of a response that are not empty, and then close its connection."""
        try:
            rest = b""
            while True:
                if connection.sock:  # a replay may outlast the timeout, for as long as it flows
                    connection.sock.settimeout(deadline.patience(at_least=deadlines.CLIENT_GRACE_S))
                chunk = response.read1(1 << 20)  # unlike readline, it tells a break from the end
                if not chunk:
                    break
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

    def _request(
        self, path: str, body: Json, deadline: Deadline, streaming: bool
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse, bytes]:
        """Post the body, repeating the call while a part of the stack is down.

        Return the connection, the response and its content. If `streaming`, the content is left for the caller to read.
        """
        target = urlsplit(self.url or "").path.rstrip("/") + path
        has_connected = False
        give_up_at = None
        while True:
            connection = self._connection()
            began = time.monotonic()
            try:
                if connection.sock is None:
                    self._connect(connection, deadline, repeating=has_connected)
                has_connected = True
                connection.sock.settimeout(deadline.patience())
                connection.request("POST", target, json.dumps(body).encode(), self.headers())
                response = connection.getresponse()
                if response.status != 200:
                    raise _error(response.status, response.read())
                content = b"" if streaming else response.read()
                return connection, response, content
            except (*_BROKEN, Unavailable) as error:
                connection.close()
                self.close()
                now = time.monotonic()
                is_new_outage = now - began > HEALTHY_AFTER_S and not isinstance(error, Unavailable)
                if give_up_at is None or is_new_outage:
                    give_up_at = now + self.patience
                self._prepare_repeat(error, deadline, give_up_at)
                body = deadline.shorten(body)
            except PomeloError:
                connection.close()
                raise

    def _prepare_repeat(self, error: Exception, deadline: Deadline, give_up_at: float) -> None:
        """Return when a call that failed with `error` should be repeated. Raise if it is too late for that."""
        if deadline.has_passed:
            raise self._timed_out(error) from None
        waits_for_timeout = deadline.is_set and self.patience > 0
        if time.monotonic() >= give_up_at and not waits_for_timeout:
            if isinstance(error, Unavailable):
                raise error from None
            raise Unavailable(f"the API does not answer: {error}") from None
        if isinstance(error, Unavailable) and not self.url:
            self._require_not_stopped()
            with suppress(Unavailable):
                self._start(deadline)  # in case it is the supervisor that is gone
        time.sleep(RETRY_S)

    def _connection(self) -> http.client.HTTPConnection:
        """Return an idle connection that is still open, or else a new one that is not connected yet."""
        with suppress(IndexError):  # no test for emptiness, since another thread may take the last one after it
            while True:
                connection = self._idle.pop()
                if not _is_closed(connection):
                    return connection
                connection.close()
        if not self.url:
            return _UnixConnection(self.home.socket("api"))
        parts = urlsplit(self.url)
        if parts.scheme == "https":
            return http.client.HTTPSConnection(parts.netloc)
        return http.client.HTTPConnection(parts.netloc)

    def _connect(self, connection: http.client.HTTPConnection, deadline: Deadline, repeating: bool) -> None:
        """Connect to the API. The local stack is started if it is down."""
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
                self._require_not_stopped()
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

    def _require_not_stopped(self) -> None:
        """Raise if `pom down` has cut the call short, since it must not start the stack again."""
        if not self.url and not os.path.exists(self.home.socket("api")):
            raise PomeloError("the stack was stopped; `pom up` starts it again")


def _is_closed(connection: http.client.HTTPConnection) -> bool:
    """Return whether an idle connection is closed. It has something to read only if the other end has closed it."""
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
