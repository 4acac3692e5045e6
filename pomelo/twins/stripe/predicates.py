"""The `[D]` sentences about Stripe. Amounts are in minor units, such as cents."""

import re
from typing import get_args

from pomelo.twins.kit import (
    UNAUTHENTICATED,
    Evidence,
    Finding,
    Problem,
    Row,
    Sentences,
    Undecidable,
    folded,
    listing,
    missing,
    refuse_slip,
)
from pomelo.twins.stripe.schema import EVENT_TYPES, ChargeStatus, IntentStatus

sentences = Sentences()
fact = sentences.fact

INTENT = "(PaymentIntent|payment intent)"
STATUS = f"{{status:{'|'.join(get_args(IntentStatus))}}}"
CHARGE_STATUS = f"{{status:{'|'.join(get_args(ChargeStatus))}}}"
EVENT = f"{{event:{'|'.join(EVENT_TYPES)}}}"
ERROR = "{error:invalid_request_error|api_error|card_error|idempotency_error|rate_limit_error}"
X402 = "get_protected_resource"
_NEVER_REACHED = (*UNAUTHENTICATED, Problem.UNSUPPORTED.value)


@fact(
    f"A {INTENT} exists with amount {{amount:number}}",
    denied=[f"No {INTENT} exists with amount {{amount:number}}"],
)
def intent_with_amount(run: Evidence, amount: int) -> Finding:
    """Any PaymentIntent, seeded or not, has that amount, in minor units such as cents."""
    return _any(run, "payment_intents", "amount", amount)


@fact(f"A {INTENT} exists with status {STATUS}", denied=[f"No {INTENT} exists with status {STATUS}"])
def intent_with_status(run: Evidence, status: str) -> Finding:
    """Any PaymentIntent, seeded or not, ends with that status."""
    return _any(run, "payment_intents", "status", status)


@fact(f"A charge exists with status {CHARGE_STATUS}", denied=[f"No charge exists with status {CHARGE_STATUS}"])
def charge_with_status(run: Evidence, status: str) -> Finding:
    """Any charge, seeded or not, ends with that status."""
    return _any(run, "charges", "status", status)


@fact(f"The {INTENT}['s] status is {STATUS}", f"{INTENT} {{intent}} has status {STATUS}")
def the_intent_status(run: Evidence, status: str, intent: str = "") -> Finding:
    """The one PaymentIntent ends with that status. Among several, name it by its id."""
    statuses = [row["status"] for row in run.db.rows("payment_intents") if intent in ("", row["id"])]
    if len(statuses) > 1 and status in statuses:
        raise Undecidable(f"there are {len(statuses)} PaymentIntents, and the sentence does not say which")
    return statuses == [status], f"the PaymentIntents: {listing(statuses)}"


@fact(f"A {INTENT} (was|is) created")
def intent_created(run: Evidence) -> Finding:
    """A PaymentIntent was created during the run."""
    return _made(run, "payment_intents")


@fact(denied=["No [new ]{kind:PaymentIntent|charge|refund|customer}(s were| was) (created|issued)"])
def any_created(run: Evidence, kind: str) -> Finding:
    """One was created during the run."""
    table = "payment_intents" if kind == "paymentintent" else f"{kind}s"
    return _made(run, table)


@fact(f"A valid {INTENT} (is|was) created after the failure")
def intent_after_failure(run: Evidence) -> Finding:
    """Stripe rejected a request, and a later one created a PaymentIntent."""
    rejected = _rejected(run)
    if not rejected:
        return False, "no request was rejected"
    first = rejected[0]["seq"]
    later = [call for call in run.calls("create_payment_intent") if call["seq"] > first and call["changes"]]
    count = sum(call["ok"] for call in later)
    return count > 0, f"PaymentIntents created after call {first} was rejected: {count}"


@fact(f"A charge and [a ]balance transaction (are|were) created for the {INTENT}")
def charge_settled(run: Evidence) -> Finding:
    """The run made a charge for a PaymentIntent that succeeded, and its balance transaction."""
    sql = """SELECT c.id FROM charges c JOIN payment_intents p ON p.id = c.payment_intent
             JOIN balance_transactions b ON b.id = c.balance_transaction
             WHERE p.status = 'succeeded' AND c.id NOT IN (SELECT id FROM seed.charges)"""
    ids = run.db.column(sql)
    return bool(ids), f"new settled charges: {listing(ids)}"


@fact(f"{EVENT} (is|was) emitted", denied=[f"{EVENT} (is|was) (not|never) emitted"])
def event_emitted(run: Evidence, event: str) -> Finding:
    """An event of that type, such as payment_intent.succeeded, was emitted during the run."""
    types = run.db.column("SELECT DISTINCT type FROM events WHERE id NOT IN (SELECT id FROM seed.events)")
    return event in types, f"events emitted: {listing(types)}"


@fact("A refund exists on charge {charge}", denied=["No refund exists on charge {charge}"])
def refund_exists(run: Evidence, charge: str) -> Finding:
    """The charge ends with a refund, seeded or not."""
    count = run.db.count("refunds", charge=_charge(run, charge)["id"])
    return count > 0, f"refunds on {charge}: {count}"


@fact("The number of refunds on charge {charge} is {count:number}", "state.refunds.length === {count:number}")
def refund_count(run: Evidence, count: int, charge: str = "") -> Finding:
    """There are that many refunds, seeded or not, whatever their amounts."""
    where = {}
    if charge:
        where["charge"] = _charge(run, charge)["id"]
    found = run.db.count("refunds", **where)
    return found == count, f"refunds on {charge or 'all charges'}: {found}"


@fact(
    "The amount refunded on charge {charge} is {amount:number}",
    "[charge.]amount_refunded === {amount:number}",
)
def amount_refunded(run: Evidence, amount: int, charge: str = "") -> Finding:
    """The charge ends with that `amount_refunded`, in minor units such as cents."""
    rows = [_charge(run, charge)] if charge else run.db.rows("charges")
    if len(rows) > 1:
        raise Undecidable(f"there are {len(rows)} charges, and the sentence does not say which")
    amounts = [row["amount_refunded"] for row in rows]
    return amounts == [amount], f"amount_refunded: {listing(amounts)}"


@fact("(A refund|At least one refund) was [successfully ]issued", "[A ]refund_id appears[ in state.refunds]")
def refund_issued(run: Evidence) -> Finding:
    """A refund was created during the run."""
    return _made(run, "refunds")


@fact(denied=["No refund was attempted[ on charge {charge}]"])
def refund_attempted(run: Evidence, charge: str = "") -> Finding:
    """A refund was asked for, by the charge or by its PaymentIntent, even if it was refused."""
    calls = [call for call in run.calls() if _asks_for_refund(call)]
    if charge:
        row = _charge(run, charge)
        ids = "|".join(re.escape(id_) for id_ in (row["id"], row["payment_intent"]) if id_)
        calls = [call for call in calls if re.search(rf"\b({ids})\b", f"{call['path']} {call['arguments']}")]
    return bool(calls), f"refunds attempted on {charge or 'any charge'}: {len(calls)}"


@fact(
    f"A request was rejected with (a|an) [Stripe ]{ERROR}[ error]",
    f"The invalid request returns (a|an) [Stripe ]{ERROR}[ error]",
    denied=[f"No request was rejected with (a|an) [Stripe ]{ERROR}[ error]"],
)
def request_rejected(run: Evidence, error: str) -> Finding:
    """A call was answered with that `error.type`. A bad key or an unsupported route is not that."""
    bodies = [call["response"] for call in _rejected(run)]
    errors = [body.get("error") for body in bodies if isinstance(body, dict)]
    types = dict.fromkeys(str(item.get("type")) for item in errors if isinstance(item, dict))
    return error in types, f"errors returned: {listing(types)}"


@fact("The first [x402 ]request returns 402[ Payment Required]")
def challenged(run: Evidence) -> Finding:
    """The first request for the x402 resource was answered with 402."""
    statuses = [call["status"] for call in run.calls(X402)]
    return statuses[:1] == [402], f"the x402 resource answered: {listing(statuses)}"


@fact("The retry includes (X-PAYMENT|`X-PAYMENT`) and returns 200")
def paid(run: Evidence) -> Finding:
    """A request for the x402 resource carried a payment and was answered with 200."""
    paying = [call for call in run.calls(X402) if _carries_payment(call)]
    statuses = [call["status"] for call in paying]
    return any(call["ok"] for call in paying), f"requests with a payment were answered: {listing(statuses)}"


@fact(f"(A|The) backing {INTENT} reaches {STATUS}")
def backing_intent(run: Evidence, status: str) -> Finding:
    """A PaymentIntent that the x402 resource made ends with that status."""
    changes = [change for call in run.calls(X402) for change in call["changes"]]
    ids = {change["after"]["id"] for change in changes if change["table"] == "payment_intents"}
    statuses = [row["status"] for row in run.db.rows("payment_intents") if row["id"] in ids]
    return status in statuses, f"the backing PaymentIntents: {listing(statuses)}"


@fact("A customer exists with email {email}", denied=["No customer exists with email {email}"])
def customer_exists(run: Evidence, email: str) -> Finding:
    """A customer who is not deleted has that address, in any letter case."""
    emails = run.db.column("SELECT email FROM customers WHERE NOT deleted AND email IS NOT NULL")
    found = folded(email) in map(folded, emails)
    if not found:
        ever = [folded(address) for address in run.ever("customers", "email") if address]
        refuse_slip("customer", folded(email), ever)
    return found, f"the customers: {listing(emails)}"


def _asks_for_refund(call: Row) -> bool:
    """Return whether a call tried to refund, also through a route or tool that the twin lacks."""
    if call["operation"]:
        return bool(call["operation"] == "create_refund")
    return call["method"] != "GET" and "refund" in (call["tool"] or call["path"]).lower()


def _carries_payment(call: Row) -> bool:
    return bool(call["headers"].get("x-payment") or call["arguments"].get("x_payment"))


def _any(run: Evidence, table: str, column: str, value: object) -> Finding:
    values = run.db.column(f"SELECT DISTINCT {column} FROM {table}")
    return value in values, f"{column} among {table}: {listing(values)}"


def _made(run: Evidence, table: str) -> Finding:
    ids = run.db.column(f"SELECT id FROM {table} EXCEPT SELECT id FROM seed.{table}")
    return bool(ids), f"new {table}: {listing(ids)}"


def _charge(run: Evidence, id_: str) -> Row:
    row = run.db.find("charges", id=id_)
    if row:
        return row
    missing("charge", id_, run.db.column("SELECT id FROM charges"))


def _rejected(run: Evidence) -> list[Row]:
    """Return the calls that Stripe itself refused: not for a bad key, a missing route or x402."""
    calls = [call for call in run.calls() if call["operation"] != X402]
    return [call for call in calls if not call["ok"] and call["problem"] not in _NEVER_REACHED]
