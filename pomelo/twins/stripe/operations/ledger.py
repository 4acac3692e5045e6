"""Charges, refunds, the balance and events.

The twin takes no fees, and funds are available at once.
"""

import re
from typing import Annotated, Literal

import msgspec

from pomelo.twins.kit import Json, Lacked, Reply, Row
from pomelo.twins.stripe.operations.base import Account, Listing, Writer, api, edits, error
from pomelo.twins.stripe.operations.params import Amount, Metadata, Params
from pomelo.twins.stripe.schema import REFUND_INHERITS

Reason = Literal["duplicate", "fraudulent", "requested_by_customer"]


class Approval(Params):
    """The twin never asks a person to approve a call, so it has given out no token."""

    approval_token: Annotated[str, Lacked] = ""


def book(account: Account, kind: str, source: Row, amount: int) -> str:
    """Add a balance transaction and return its id."""
    values = {"type": kind, "source": source["id"], "amount": amount, "currency": source["currency"]}
    return str(account.create("balance_transactions", **values)["id"])


@api.operation("GET /v1/charges/{id}")
def retrieve_charge(account: Account, id: str) -> Json:
    """Get a charge, with how much of it has been refunded."""
    return account.retrieve("charges", id)


@api.operation("POST /v1/charges/{id}")
def update_charge(account: Writer, id: str, description: str | None = None, metadata: Metadata = None) -> Json:
    """Edit a charge's description or metadata."""
    row = account.get("charges", id)
    values = edits(row, metadata, description=description)
    return account.edit("charge.updated", row, **values)


@api.operation("GET /v1/charges")
def list_charges(listing: Listing, customer: str | None = None, payment_intent: str | None = None) -> Reply:
    """List charges, newest first."""
    intent = listing.known("payment_intents", payment_intent)
    return listing.of("charges", customer=listing.known("customers", customer), payment_intent=intent)


@api.operation("POST /v1/refunds", "POST /v1/charges/{charge}/refunds", tool=False)
def create_refund(
    account: Writer,
    charge: str | None = None,
    payment_intent: str | None = None,
    amount: Amount | None = None,
    reason: Reason | None = None,
    metadata: Metadata = None,
) -> Json:
    if not (charge or payment_intent):
        raise error("One of charge or payment_intent is required.", code="parameter_missing", param="charge")
    intent = {}
    if payment_intent:
        intent = account.get("payment_intents", payment_intent, "payment_intent")
    id_ = charge or intent["latest_charge"]
    row = account.get("charges", id_, "charge") if id_ else None
    if not row or not row["captured"] or payment_intent not in (None, "", row["payment_intent"]):
        raise error("There is no successful charge to refund.", code="charge_not_refundable")
    left = row["amount_captured"] - row["amount_refunded"]
    if left <= 0:
        raise error(f"Charge {id_} has already been refunded.", code="charge_already_refunded")
    amount = amount or left
    if amount > left:
        message = f"Refund amount ({amount}) is greater than the unrefunded amount on the charge ({left})."
        raise error(message, code="amount_too_large", param="amount")
    values = {key: row[key] for key in REFUND_INHERITS} | edits({}, metadata, reason=reason)
    refund = account.create("refunds", charge=id_, amount=amount, status="succeeded", **values)
    transaction = book(account, "refund", refund, -amount)
    refund = account.db.update("refunds", refund, balance_transaction=transaction)
    account.edit("charge.refunded", row, amount_refunded=row["amount_refunded"] + amount)
    return account.emit("refund.created", refund)


@api.tool(name="create_refund")
def create_refund_tool(
    account: Writer,
    charge: str | None = None,
    payment_intent: str | None = None,
    amount: Amount | None = None,
    reason: Reason | None = None,
    metadata: Metadata = None,
    stripe_context: str | None = None,
    livemode: bool | None = None,
    human_confirmation: Approval | None = None,
) -> Json:
    """Refund a charge or a PaymentIntent: `amount` of it, or all that is left.

    With `payment_intent`, also give `stripe_context`, which is the account's id, and `livemode`, which is false.
    """
    if payment_intent and (not stripe_context or livemode is None):
        # Stripe's own tool has no `charge`, and requires these three.
        lacking = "livemode" if stripe_context else "stripe_context"
        message = f"Missing required param: {lacking}. The account is '{account.id}', and `livemode` is false."
        raise error(message, code="parameter_missing", param=lacking)
    if stripe_context:
        account.check_context(stripe_context)
    if livemode:
        raise error("This account is in test mode, so `livemode` must be false.", param="livemode")
    return create_refund(account, charge, payment_intent, amount, reason, metadata)


@api.operation("GET /v1/refunds/{id}")
def retrieve_refund(account: Account, id: str) -> Json:
    """Get a refund."""
    return account.retrieve("refunds", id)


@api.operation("POST /v1/refunds/{id}")
def update_refund(account: Writer, id: str, metadata: Metadata = None) -> Json:
    """Edit a refund's metadata."""
    row = account.get("refunds", id)
    return account.edit("refund.updated", row, **edits(row, metadata))


@api.operation("GET /v1/refunds", "GET /v1/charges/{charge}/refunds")
def list_refunds(listing: Listing, charge: str | None = None, payment_intent: str | None = None) -> Reply:
    """List refunds, newest first."""
    intent = listing.known("payment_intents", payment_intent)
    return listing.of("refunds", charge=listing.known("charges", charge), payment_intent=intent)


@api.operation("GET /v1/balance")
def retrieve_balance(account: Account) -> Json:
    """Get the balance in each currency: the sum of its balance transactions."""
    sql = """SELECT sum(CASE WHEN status = ? THEN amount - fee ELSE 0 END) AS amount, currency
             FROM balance_transactions GROUP BY currency"""
    balance: Json = {"object": "balance", "livemode": False}
    for status in ("available", "pending"):
        balance[status] = account.db.all(sql, status) or [{"amount": 0, "currency": "usd"}]
    return balance


@api.operation("GET /v1/balance_transactions/{id}")
def retrieve_balance_transaction(account: Account, id: str) -> Json:
    """Get a balance transaction."""
    return account.retrieve("balance_transactions", id)


@api.operation("GET /v1/balance_transactions")
def list_balance_transactions(
    listing: Listing, type: str | None = None, source: str | None = None, currency: str | None = None
) -> Reply:
    """List balance transactions, newest first."""
    return listing.of("balance_transactions", type=type, source=source, currency=currency)


@api.operation("GET /v1/events/{id}")
def retrieve_event(account: Account, id: str) -> Json:
    """Get an event."""
    return account.retrieve("events", id)


@api.operation("GET /v1/events")
def list_events(listing: Listing, type: str = "*", types: list[str] | None = None) -> Reply:
    """List events, newest first. `type` may have a * as in `charge.*`."""
    if types and type != "*":
        raise error("You may only specify one of these parameters: type, types.", param="type")
    pattern = re.sub(r"[?\[]", r"[\g<0>]", type[:200])  # only * stays special
    tests = [("type GLOB ?", pattern)]
    if types:
        tests.append(("type IN (SELECT value FROM json_each(?))", msgspec.json.encode(types).decode()))
    return listing.of("events", *tests)
