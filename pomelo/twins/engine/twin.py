"""One live twin: its database, token and tape, and the single path that every call takes."""

import hmac
import logging
import secrets
import threading
import time

import msgspec

from pomelo.twins.engine import mcp
from pomelo.twins.engine.db import Row
from pomelo.twins.engine.evidence import Evidence
from pomelo.twins.engine.faults import Fault
from pomelo.twins.engine.operations import Call, Operation
from pomelo.twins.engine.seeds import Seed
from pomelo.twins.engine.tape import Tape
from pomelo.twins.engine.wire import MAX_BODY_BYTES, ApiError, Json, Problem, Refusal, Reply, Request

log = logging.getLogger(__name__)


def new_token() -> str:
    return f"pome_twin_{secrets.token_hex(20)}"


class Twin:
    """A fresh copy of a seed. No route leads to its tape or resets it."""

    def __init__(self, seed: Seed, token: str | None = None) -> None:
        self.seed = seed
        self.service = seed.service
        self.token = token or new_token()
        self.origin = "http://127.0.0.1"
        self.prefix = f"/s/{secrets.token_hex(8)}"
        self.tools_listed = threading.Event()  # an MCP client has asked for them
        self._db = self.service.open(seed.image)
        self._tape = Tape()
        self._attempts = [0] * len(seed.faults)
        self._crash: str | None = None
        self._lock = threading.Lock()

    @property
    def rest_url(self) -> str:
        return self.origin + self.prefix

    @property
    def mcp_url(self) -> str:
        return f"{self.rest_url}/mcp"

    def evidence(self) -> Evidence:
        """Return the seed, the state and the tape as they are now.

        Later calls do not change them.
        """
        with self._lock:
            final = self._db.connection.serialize()
            tape = self._tape.entries()
            return Evidence(self.service, self.seed.image, final, tape, self._tape.lost, self._crash, self.token)

    def handle(self, request: Request) -> Reply:
        """Answer one HTTP request, with or without the twin's URL prefix.

        The reply's body is bytes.
        """
        with self._lock:
            try:
                return _encoded(self._route(request))
            except Exception as error:
                return _encoded(self.service.dialect.refuse(self._broke(request.path, error)))

    def _route(self, request: Request) -> Reply:
        addressed = f"{request.path}/".startswith(f"{self.prefix}/")
        if addressed:
            request.path = request.path.removeprefix(self.prefix)
        arguments, malformed = self._arguments(request)
        denied = self._denial(request, arguments, addressed)
        is_mcp = request.path.strip("/").partition("/")[0] == "mcp"
        if denied and not addressed:
            # A caller who knows neither the URL nor the token is not this run's agent, and leaves
            # no trace.
            if is_mcp:
                return mcp.unauthorized(self, denied)
            return self.service.dialect.refuse(denied)
        if is_mcp:
            return mcp.handle(self, request, denied, malformed)
        found = self.service.api.router.find(request.method, request.path)
        if found:
            operation, slots = found
            reply, _ = self.call(request, operation, arguments | slots, denied or malformed)
        else:
            message = f"The {self.service.name} twin does not implement {request.method} {request.path}"
            reply, _ = self.call(request, None, arguments, denied or Refusal(Problem.UNSUPPORTED, message))
        return reply

    def call(
        self,
        request: Request,
        operation: Operation | None,
        arguments: Json,
        refusal: Refusal | None,
        tool: str | None = None,
    ) -> tuple[Reply, bool]:
        """Run or refuse one REST or MCP call and tape it.

        Return its reply, and whether it succeeded.
        """
        dialect = self.service.dialect
        now = time.time()
        fault = None
        changes: list[Row] = []
        reply = Reply()
        if operation and not refusal:
            fault = self._due_fault(operation, arguments)
            if fault is None or fault.rule.mode == "after_handler":
                call = Call(self._db, self.rest_url, request, arguments, now, operation, tool is not None)
                reply, refusal, changes = self._transact(call)
                if self.seed.faults and not changes and (refusal or not dialect.succeeded(reply)):
                    self._uncount(operation, arguments)
                    fault = None
        if fault:
            reply = fault.reply(dialect)
        elif refusal:
            reply = dialect.refuse(refusal)
        ok = not fault and dialect.succeeded(reply)
        is_json = not isinstance(reply.body, bytes)
        error = None if ok else dialect.failure(reply)
        reply = _encoded(reply)
        entry = {
            "time": now,
            "method": request.method,
            "path": request.path,
            "tool": tool,
            "operation": operation.name if operation else None,
            "arguments": arguments,
            "headers": {k: v for k, v in request.headers.items() if k in dialect.taped_headers},
            "status": reply.status,
            "ok": ok,
            "error": error,
            "problem": refusal.problem.value if refusal else None,
            "fault": fault.rule.mode if fault else None,
            "changes": changes,
        }
        response = reply.body
        if not is_json:
            response = msgspec.json.encode(reply.body.decode(errors="replace"))
        self._tape.add(entry, response)
        return reply, ok

    def _transact(self, call: Call) -> tuple[Reply, Refusal | None, list[Row]]:
        """Run a call in a transaction.

        Return its reply or its refusal, and the writes that it kept.
        """
        dialect = self.service.dialect
        connection = self._db.connection
        changes: list[Row] = []
        self._db.journal = changes
        connection.execute("BEGIN")
        try:
            reply = dialect.around(call, lambda: call.operation.run(call, dialect))
            connection.commit()
        except ApiError as error:
            return error.reply, None, []
        except Refusal as refusal:
            return Reply(), refusal.with_traceback(None), []
        except OverflowError:
            return Reply(), Refusal(Problem.INVALID, "A number in the request is out of range"), []
        except Exception as error:
            return Reply(), self._broke(call.operation.name, error), []
        finally:
            connection.rollback()
        return reply, None, changes

    def _broke(self, where: str, error: Exception) -> Refusal:
        """Record that the twin itself failed, after which no verdict on this run can be trusted."""
        log.error("the %s twin failed in %s", self.service.name, where, exc_info=error)
        self._crash = f"{where}: {error!r}"
        return Refusal(Problem.SERVER, f"The twin failed in {self._crash}")

    def _arguments(self, request: Request) -> tuple[Json, Refusal | None]:
        if len(request.body) > MAX_BODY_BYTES:
            return {"_unread": ""}, Refusal(Problem.TOO_LARGE, "The body is larger than the limit of 10 MiB")
        try:
            return self.service.dialect.arguments(request), None
        except Refusal as refusal:
            unread = f"{request.query} {request.body.decode(errors='replace')}".strip()
            return {"_unread": unread}, refusal.with_traceback(None)

    def _denial(self, request: Request, arguments: Json, addressed: bool) -> Refusal | None:
        """Return why the request's token is refused, or None.

        `addressed` says that it has the URL prefix.
        """
        token = self.service.dialect.token(request, arguments)
        if not token:
            return Refusal(Problem.NO_TOKEN, "Requires authentication")
        if hmac.compare_digest(token.encode(), self.token.encode()):
            return None
        if addressed and token in self.service.dialect.seeded_tokens(self._db):
            return None
        return Refusal(Problem.BAD_TOKEN, "Bad credentials")

    def _due_fault(self, operation: Operation, arguments: Json) -> Fault | None:
        """Count a call towards each fault that it applies to, and return the first that fires."""
        due = None
        for index, fault in enumerate(self.seed.faults):
            if fault.applies(operation.name, arguments):
                self._attempts[index] += 1
                if due is None and fault.fires(self._attempts[index]):
                    due = fault
        return due

    def _uncount(self, operation: Operation, arguments: Json) -> None:
        """Take back the count of a refused call, which has no effect for a fault to hide.

        If the fault were spent on it, a careless retry would never meet the fault.
        """
        for index, fault in enumerate(self.seed.faults):
            if fault.rule.mode == "after_handler" and fault.applies(operation.name, arguments):
                self._attempts[index] -= 1


def _encoded(reply: Reply) -> Reply:
    headers = {"content-type": "application/json; charset=utf-8", **reply.headers}
    return Reply(reply.content(), reply.status, headers, reply.note)
