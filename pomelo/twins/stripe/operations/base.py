"""What Stripe's operations share: the account, its objects and events, errors, and list paging."""

from typing import Any, Literal

from pomelo.twins.kit import Api, ApiError, Call, Db, Json, Problem, Refusal, Reply, Row, Scope
from pomelo.twins.stripe.operations.params import MAX_METADATA_KEYS, Limit, Metadata
from pomelo.twins.stripe.operations.views import listed, show

api = Api()

PREFIXES = {
    "customers": "cus",
    "payment_methods": "pm",
    "payment_intents": "pi",
    "charges": "ch",
    "refunds": "re",
    "balance_transactions": "txn",
    "events": "evt",
    "products": "prod",
    "prices": "price",
}
_COMPARISONS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


def error(message: str, status: int = 400, type: str = "invalid_request_error", **more: Any) -> ApiError:
    return ApiError(status, {"error": {"type": type, "message": message, **sent(**more)}})


def refuse_over_rest(call: Call, argument: str) -> None:
    """Refuse, as a parameter of a route, an argument by which a tool's caller sends a header."""
    if argument in call.arguments and not call.over_mcp:
        raise Refusal(Problem.UNKNOWN, f"Received unknown parameter: {argument}", argument)


def sent(**values: Any) -> Json:
    """Return the values that are not None."""
    return {name: value for name, value in values.items() if value is not None}


def edits(row: Row, metadata: Metadata = None, **values: Any) -> Json:
    """Return the columns that a request sets on `row`.

    As on Stripe, an empty string clears a field or a key of the metadata, and other keys stay.
    Empty metadata clears every key.
    """
    changed = {}
    for name, value in sent(**values).items():
        changed[name] = None if value == "" else value
    if metadata is not None:
        merged = {}
        if metadata:
            merged = row.get("metadata", {}) | metadata
        kept = {key: value for key, value in merged.items() if value}
        changed["metadata"] = kept
        if len(kept) > MAX_METADATA_KEYS:
            raise error(f"Metadata can have up to {MAX_METADATA_KEYS} keys.", param="metadata")
    return changed


class Account(Scope):
    """The account's objects, for one call. The dialect acts on `expand` after the operation."""

    def __init__(self, call: Call, expand: list[str] | None = None) -> None:
        self.call = call
        self.db: Db = call.db
        self.now = int(call.now)
        for header in ("stripe-account", "stripe-context"):
            if header in call.request.headers:
                self.check_context(call.request.headers[header])

    def get(self, table: str, id_: str, param: str = "id") -> Row:
        """Return the object that the parameter `param` names, or raise Stripe's error.

        A deleted object is found only by a read of its own URL.
        """
        row = self.db.find(table, id=id_)
        finds_deleted = param == "id" and self.call.operation.reads
        if row is None or (row.get("deleted") and not finds_deleted):
            status = 404 if param == "id" else 400
            raise error(f"No such {table[:-1]}: '{id_}'", status, code="resource_missing", param=param)
        return row

    @property
    def id(self) -> str:
        return str(self.db.value("SELECT id FROM _account"))

    def check_context(self, id_: str) -> None:
        if id_ != self.id:
            message = f"The key has no access to the account '{id_}', only to '{self.id}'."
            raise error(message, 403, code="account_invalid")

    def retrieve(self, table: str, id_: str) -> Json:
        return show(table, self.get(table, id_))

    def new_id(self, table: str) -> str:
        return f"{PREFIXES[table]}_pom{self.db.insert('_serials', id=None):011d}"

    def create(self, table: str, **values: Any) -> Row:
        id_ = values.pop("id", None) or self.new_id(table)
        return self.db.create(table, created=self.now, id=id_, **values)

    def emit(self, event: str, row: Row) -> Json:
        """Record the event, and return its object as the API shows it."""
        view = show(_table_of(event), row)
        self.create("events", type=event, data={"object": view})
        return view

    def edit(self, event: str, row: Row, **values: Any) -> Json:
        """Change an object and return its view. As on Stripe, no change means no event."""
        table = _table_of(event)
        changed = self.db.update(table, row, **values)
        if changed == row:
            return show(table, row)
        return self.emit(event, changed)


def _table_of(event: str) -> str:
    kind, _, _ = event.partition(".")
    return f"{kind}s"


class Writer(Account):
    """The account, for a call that writes. The dialect acts on a tool's `idempotency_key`."""

    def __init__(self, call: Call, expand: list[str] | None = None, idempotency_key: str | None = None) -> None:
        super().__init__(call)
        refuse_over_rest(call, "idempotency_key")


class Paging(Scope):
    """Paging of a list by the id of the object before or after the page."""

    def __init__(
        self,
        account: Account,
        limit: Limit = 10,
        starting_after: str | None = None,
        ending_before: str | None = None,
    ) -> None:
        if starting_after and ending_before:
            raise error("Give only one of starting_after and ending_before.", code="parameters_exclusive")
        self.account = account
        self.limit = limit
        self.backwards = bool(ending_before)
        self.cursor = ending_before or starting_after
        self.tests: list[tuple[str, Any]] = []

    def known(self, table: str, id_: str | None) -> str | None:
        """Return an id to filter by. Stripe refuses an unknown one, and does not list nothing."""
        if id_ and not self.account.db.find(table, id=id_):
            self.account.get(table, id_, table[:-1])
        return id_

    def of(self, table: str, *tests: tuple[str, Any], **where: Any) -> Reply:
        """Return a page of the rows with these values, newest first. None matches anything.

        Each of `tests` is a condition in SQL and the value of its one parameter.
        """
        every = [*self.tests, *tests]
        every += [(f"{column} = ?", value) for column, value in sent(**where).items()]
        if self.cursor:
            param = "ending_before" if self.backwards else "starting_after"
            self.account.get(table, self.cursor, param)
            sign = ">" if self.backwards else "<"
            position = f"(SELECT created, rowid FROM {table} WHERE id = ?)"
            every.append((f"(created, rowid) {sign} {position}", self.cursor))
        order = "ASC" if self.backwards else "DESC"
        clause = " AND ".join(test for test, _ in every) or "1"
        sql = f"SELECT * FROM {table} WHERE {clause} ORDER BY created {order}, rowid {order} LIMIT ?"
        rows = self.account.db.all(sql, *(value for _, value in every), self.limit + 1)
        page = rows[: self.limit]
        if self.backwards:
            page.reverse()
        return Reply(listed(table, page, has_more=len(rows) > self.limit))


class Listing(Paging):
    """Paging for the lists that can also be filtered by time."""

    def __init__(
        self,
        account: Account,
        limit: Limit = 10,
        starting_after: str | None = None,
        ending_before: str | None = None,
        created: int | dict[Literal["gt", "gte", "lt", "lte"], int] | None = None,
    ) -> None:
        super().__init__(account, limit, starting_after, ending_before)
        if isinstance(created, int):
            created = {"gte": created, "lte": created}
        if created:
            self.tests = [(f"created {_COMPARISONS[key]} ?", value) for key, value in created.items()]
