"""Search. A field that the twin does not know is a 501, never a filter that is silently dropped."""

import operator
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from pomelo.twins.kit import Json, Problem, Refusal, Scope
from pomelo.twins.stripe.operations.base import Account, api, error
from pomelo.twins.stripe.operations.params import Limit
from pomelo.twins.stripe.operations.views import show

Test = Callable[[Json], bool]

_CLAUSE = re.compile(
    r"""\s*(?P<minus>-?)(?P<field>[\w.]+)(?:\[["'](?P<key>[^"']*)["']\])?\s*(?P<sign>[<>]=?|[:~=])\s*"""
    r"""(?:(?P<quote>["'])(?P<text>(?:\\.|(?!(?P=quote))[^\\])*)(?P=quote)|(?P<number>[0-9]+)|null)"""
    r"""(?:\s+(?P<join>AND|OR)(?=\s+\S)|\s+|$)""",
    re.IGNORECASE,
)
_SIGNS = {":": operator.eq, "=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBERS = ("amount", "created")
_PROSE = ("name", "email", "phone", "description")


class Search(Scope):
    """A query's clauses, all of which must hold unless OR joins them, and its page."""

    def __init__(
        self,
        account: Account,
        query: Annotated[str, Field(min_length=1, max_length=1_000)],
        limit: Limit = 10,
        page: Annotated[str, Field(pattern="^[0-9]{1,9}$")] = "0",
    ) -> None:
        self.db = account.db
        self.start = int(page)
        self.end = self.start + limit
        self.clauses = list(_CLAUSE.finditer(query))
        if "".join(clause[0] for clause in self.clauses) != query:
            raise error("The query must be clauses such as email:'a@example.com' or amount>500.", param="query")
        joins = {(clause["join"] or "AND").upper() for clause in self.clauses[:-1]}
        if len(joins) > 1:
            raise error("A query cannot mix AND and OR.", param="query")
        self.combine = any if joins == {"OR"} else all

    def of(self, table: str, *fields: str, **where: Any) -> Json:
        """Return a page of the rows that match the query, newest first. It may search `fields`."""
        tests = [_test(clause, fields) for clause in self.clauses]
        rows = sorted(self.db.rows(table, **where), key=lambda row: row["created"])
        views = [show(table, row) for row in reversed(rows)]
        hits = [view for view in views if self.combine(test(view) for test in tests)]
        more = len(hits) > self.end
        return {
            "object": "search_result",
            "url": f"/v1/{table}/search",
            "has_more": more,
            "next_page": str(self.end) if more else None,
            "data": hits[self.start : self.end],
        }


@api.operation("GET /v1/customers/search")
def search_customers(search: Search) -> Json:
    """Search customers, as in `name~'dana' AND metadata['plan']:'pro'`."""
    return search.of("customers", "name", "email", "phone", deleted=False)


@api.operation("GET /v1/charges/search")
def search_charges(search: Search) -> Json:
    """Search charges, as in `amount>500 AND status:'succeeded'`."""
    return search.of("charges", "amount", "currency", "customer", "status", "refunded", "disputed")


@api.operation("GET /v1/payment_intents/search")
def search_payment_intents(search: Search) -> Json:
    """Search PaymentIntents, as in `metadata['order']:'17'`."""
    return search.of("payment_intents", "amount", "currency", "customer", "status")


@api.operation("GET /v1/products/search", tool=False)
def search_products(search: Search) -> Json:
    return search.of("products", "active", "description", "name")


@api.operation("GET /v1/prices/search", tool=False)
def search_prices(search: Search) -> Json:
    return search.of("prices", "active", "currency", "product", "type")


def _test(clause: re.Match[str], fields: tuple[str, ...]) -> Test:
    field, key, sign = clause["field"], clause["key"], clause["sign"]
    if field not in (*fields, "created", "metadata") or (field == "metadata") != (key is not None):
        raise Refusal(Problem.UNSUPPORTED, f"The stripe twin cannot search by `{field}`", "query")
    text = clause["number"] or clause["text"]
    wanted = text and re.sub(r"\\(.)", r"\1", text).casefold()
    if sign == "~" and len(wanted or "") < 3:
        raise error("A substring to search for must have at least 3 characters.", param="query")
    signs = [":"]
    if field in _NUMBERS:
        signs = list(_SIGNS)
    elif field in _PROSE:
        signs = [":", "~"]
    if sign not in signs or (field in _NUMBERS and not re.fullmatch("[0-9]+", wanted or "")):
        raise error(f"`{clause[0].strip()}` does not suit the type of {field}.", param="query")

    def holds(view: Json) -> bool:
        value = view[field] if key is None else view[field].get(key)
        if value is None or wanted is None:
            return value is wanted
        if field in _NUMBERS:
            return bool(_SIGNS[sign](value, int(wanted)))
        have = str(value).casefold()
        if sign == "~":
            return wanted in have
        if field in _PROSE:
            return f" {wanted} " in f" {have} "
        return wanted == have

    return lambda view: holds(view) != bool(clause["minus"])
