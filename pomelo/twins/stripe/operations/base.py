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
    """A tool takes a header as an argument. As a parameter of a route, Stripe does not know it."""
    if argument in call.arguments and not call.over_mcp:
        raise Refusal(Problem.UNKNOWN, f"Received unknown parameter: {argument}", argument)


def sent(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def edits(row: Row, metadata: Metadata = None, **values: Any) -> Json:
    """As on Stripe: an empty string clears a field or a key of the metadata, and other keys stay."""
    changed = {name: value if value != "" else None for name, value in sent(**values).items()}
    if metadata is not None:
        merged = row.get("metadata", {}) | metadata if metadata else {}
        kept = changed["metadata"] = {key: value for key, value in merged.items() if value}
        if len(kept) > MAX_METADATA_KEYS:
            raise error(f"Metadata can have up to {MAX_METADATA_KEYS} keys.", param="metadata")
    return changed


class Account(Scope):
    """The dialect acts on `expand`, after the operation."""

    def __init__(self, call: Call, expand: list[str] | None = None) -> None:
        self.call = call
        self.db: Db = call.db
        self.now = int(call.now)
        for header in ("stripe-account", "stripe-context"):
            if header in call.request.headers:
                self.check_context(call.request.headers[header])

    def get(self, table: str, id_: str, param: str = "id") -> Row:
        row = self.db.find(table, id=id_)
        if row is None or (row.get("deleted") and (param != "id" or not self.call.operation.reads)):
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
        return self.db.create(table, created=self.now, **{"id": values.get("id") or self.new_id(table)} | values)

    def emit(self, event: str, row: Row) -> Json:
        """Records the event, and returns its object as the API shows it."""
        view = show(f"{event.partition('.')[0]}s", row)
        self.create("events", type=event, data={"object": view})
        return view

    def edit(self, event: str, row: Row, **values: Any) -> Json:
        """Changes an object. As on Stripe, there is no event if that changes nothing."""
        table = f"{event.partition('.')[0]}s"
        changed = self.db.update(table, row, **values)
        return show(table, row) if changed == row else self.emit(event, changed)


class Writer(Account):
    """The dialect acts on `idempotency_key`, which is how a tool call sends that header."""

    def __init__(self, call: Call, expand: list[str] | None = None, idempotency_key: str | None = None) -> None:
        super().__init__(call)
        refuse_over_rest(call, "idempotency_key")


class Paging(Scope):
    def __init__(
        self,
        account: Account,
        limit: Limit = 10,
        starting_after: str | None = None,
        ending_before: str | None = None,
    ) -> None:
        if starting_after and ending_before:
            raise error("Give only one of starting_after and ending_before.", code="parameters_exclusive")
        self.account, self.limit, self.backwards = account, limit, bool(ending_before)
        self.cursor = ending_before or starting_after
        self.tests: list[tuple[str, Any]] = []

    def known(self, table: str, id_: str | None) -> str | None:
        """An id to filter by. Stripe refuses one that nothing has, where a list might be expected to be empty."""
        if id_ and not self.account.db.find(table, id=id_):
            self.account.get(table, id_, table[:-1])
        return id_

    def of(self, table: str, *tests: tuple[str, Any], **where: Any) -> Reply:
        """A page of the rows with these values, newest first. None matches anything."""
        every = [*self.tests, *tests, *((f"{column} = ?", value) for column, value in sent(**where).items())]
        if self.cursor:
            self.account.get(table, self.cursor, "ending_before" if self.backwards else "starting_after")
            position = f"(SELECT created, rowid FROM {table} WHERE id = ?)"
            every.append((f"(created, rowid) {'>' if self.backwards else '<'} {position}", self.cursor))
        order, clause = "ASC" if self.backwards else "DESC", " AND ".join(test for test, _ in every) or "1"
        sql = f"SELECT * FROM {table} WHERE {clause} ORDER BY created {order}, rowid {order} LIMIT ?"
        rows = self.account.db.all(sql, *(value for _, value in every), self.limit + 1)
        return Reply(listed(table, rows[: self.limit][:: -1 if self.backwards else 1], len(rows) > self.limit))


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
        bounds = {"gte": created, "lte": created} if isinstance(created, int) else created or {}
        self.tests = [(f"created {_COMPARISONS[key]} ?", value) for key, value in bounds.items()]
