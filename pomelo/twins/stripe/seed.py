"""What a Stripe seed may hold, and how it becomes rows."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pomelo.twins.kit import Db, Json, Lower, Many, Name, Row, SeedError, SeedModel
from pomelo.twins.stripe.schema import REFUND_INHERITS, ChargeStatus, IntentStatus


def _in_seconds(moment: int) -> int:
    if moment >= 10**10:
        raise ValueError(f"{moment} looks like milliseconds; give Unix time in seconds")
    return moment


Moment = Annotated[int, Field(ge=0), AfterValidator(_in_seconds)]
Amount = Annotated[int, Field(ge=0, lt=2**53)]
Currency = Annotated[str, Field(pattern="^[a-z]{3}$"), Lower]


class ApiKey(SeedModel):
    key: Name = "sk_test_pome_default"
    sid: str | None = None
    account_id: Name | None = None


class Object(SeedModel):
    id: Name
    account_id: Name | None = None
    created: Moment | None = None


class Annotatable(Object):
    metadata: dict[str, str] = Field(default_factory=dict)


class Customer(Annotatable):
    name: str | None = None
    email: str | None = None
    phone: str | None = None
    description: str | None = None


class Payment(Annotatable):
    amount: Amount
    currency: Currency = "usd"
    customer: Name | None = None
    description: str | None = None


class PaymentIntent(Payment):
    status: Annotated[IntentStatus, Lower]
    client_secret: str | None = None
    payment_method_types: list[Name] = Field(default_factory=lambda: ["crypto"])
    latest_charge_id: Name | None = None
    capture_method: Name = "automatic"
    confirmation_method: Name = "automatic"
    next_action: Json | None = None
    canceled_at: Moment | None = None
    # Files written for Pome have these, which Stripe's API never shows.
    updated: int | None = None
    captured_at: int | None = None
    crypto_deposit: Json | None = None
    idempotency_key: str | None = None


class Charge(Payment):
    payment_intent_id: Name | None = None
    status: Annotated[ChargeStatus, Lower] = "succeeded"
    captured: bool = True
    amount_captured: Amount = 0
    amount_refunded: Amount = 0
    refunded: bool | None = None
    balance_transaction_id: Name | None = None


class Refund(Annotatable):
    charge_id: Name
    payment_intent_id: Name | None = None
    amount: Amount
    currency: Currency | None = None
    status: Annotated[Literal["pending", "succeeded", "failed", "canceled"], Lower] = "succeeded"
    reason: str | None = None


class BalanceTransaction(Object):
    amount: int
    currency: Currency = "usd"
    type: Name = "charge"
    source: Name | None = None
    fee: Amount = 0
    status: Annotated[Literal["available", "pending"], Lower] = "available"


class Balance(SeedModel):
    account_id: Name | None = None
    currency: Currency = "usd"
    available: int = 0
    pending: int = 0


class Event(Object):
    type: Name
    data: Json = Field(default_factory=dict)


class Product(Annotatable):
    name: Name
    description: str | None = None
    active: bool = True


class Price(Annotatable):
    product: Name
    unit_amount: Amount
    currency: Currency = "usd"
    recurring: Json | None = None
    active: bool = True


class StripeSeed(SeedModel):
    api_keys: list[ApiKey] = Field(default_factory=lambda: [ApiKey()])
    customers: Many[Customer] = ()
    payment_intents: Many[PaymentIntent] = ()
    charges: Many[Charge] = ()
    refunds: Many[Refund] = ()
    balance_transactions: Many[BalanceTransaction] = ()
    balances: Many[Balance] = ()
    events: Many[Event] = ()
    products: Many[Product] = ()
    prices: Many[Price] = ()


def plant(db: Db, seed: StripeSeed, now: float) -> None:
    """Write a seed into the tables. Each list of objects goes into the table of its name."""
    accounts: set[str] = set()
    for table, items in seed:
        columns = set(db.column("SELECT name FROM pragma_table_info(?)", table))
        for index, item in enumerate(items):
            path = f"{table}[{index}]"
            if item.account_id is not None:
                accounts.add(item.account_id)
            if len(accounts) > 1:
                raise SeedError(f"{path}.account_id", "the twin is one account, and the seed names two")
            if isinstance(item, Object):
                if db.find(table, id=item.id):
                    raise SeedError(f"{path}.id", f"`{item.id}` is listed twice")
                row = {key.removesuffix("_id"): value for key, value in item}
                row["created"] = item.created or int(now)
                row |= _derived(db, item, path)
                db.insert(table, **{key: value for key, value in row.items() if key in columns})
    db.insert("_account", id=min(accounts, default="acct_default"))
    for key in dict.fromkeys(item.key for item in seed.api_keys):
        db.insert("_api_keys", key=key)
    for index, balance in enumerate(seed.balances):
        for status, amount in (("available", balance.available), ("pending", balance.pending)):
            values = {"amount": amount, "currency": balance.currency, "status": status, "type": "adjustment"}
            db.insert("balance_transactions", id=f"txn_{status}_{index}", created=int(now), **values)


def _derived(db: Db, item: Object, path: str) -> dict[str, Any]:
    """Return the columns that follow from an object's other fields, and from the objects before it."""
    if isinstance(item, PaymentIntent):
        return {
            "client_secret": item.client_secret or f"{item.id}_secret",
            "amount_received": item.amount if item.status == "succeeded" else 0,
            "amount_capturable": item.amount if item.status == "requires_capture" else 0,
        }
    if isinstance(item, Charge):
        return _link_charge(db, item, path)
    if isinstance(item, Refund):
        return _link_refund(db, item, path)
    return {}


def _link_charge(db: Db, charge: Charge, path: str) -> dict[str, Any]:
    """Link a charge to its PaymentIntent, and return the charge's derived columns."""
    intent = db.find("payment_intents", latest_charge=charge.id) or {}
    if charge.payment_intent_id:
        intent = _named(db, "payment_intents", charge.payment_intent_id, f"{path}.payment_intent_id")
        db.update("payment_intents", intent, latest_charge=intent["latest_charge"] or charge.id)
    refunded = charge.amount_refunded
    if charge.refunded and not refunded:
        refunded = charge.amount
    fully_refunded = refunded == charge.amount
    if refunded > charge.amount or charge.refunded not in (None, fully_refunded):
        raise SeedError(f"{path}.amount_refunded", "does not agree with `amount` and `refunded`")
    captured = charge.captured and charge.status == "succeeded"
    columns = {"captured": captured, "payment_intent": intent.get("id"), "amount_refunded": refunded}
    if captured and not charge.amount_captured:
        columns["amount_captured"] = charge.amount
    for key in ("customer", "currency"):
        if intent and key not in charge.model_fields_set:
            columns[key] = intent[key]
    return columns


def _link_refund(db: Db, refund: Refund, path: str) -> dict[str, Any]:
    """Count a refund on its charge, and return the columns that it inherits from that."""
    charge = _named(db, "charges", refund.charge_id, f"{path}.charge_id")
    sql = "SELECT total(amount) FROM refunds WHERE charge = ? AND status IN ('pending', 'succeeded')"
    total = int(db.value(sql, refund.charge_id))
    if refund.status in ("pending", "succeeded"):
        total += refund.amount
    if total > charge["amount"]:
        raise SeedError(f"{path}.amount", f"the refunds of `{refund.charge_id}` come to more than its amount")
    db.update("charges", charge, amount_refunded=max(total, charge["amount_refunded"]))
    return {key: charge[key] for key in REFUND_INHERITS}


def _named(db: Db, table: str, id_: str, path: str) -> Row:
    row = db.find(table, id=id_)
    if row:
        return row
    raise SeedError(path, f"`{id_}` is not among `{table}`")
