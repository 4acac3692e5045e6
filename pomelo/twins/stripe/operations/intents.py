"""PaymentIntents, paid by card or by a crypto deposit."""

import hashlib
from typing import Any, Literal

from pomelo.twins.kit import Json, Reply, Row, Scope
from pomelo.twins.stripe.operations import cards
from pomelo.twins.stripe.operations.base import (
    Account,
    Amount,
    Currency,
    Listing,
    Metadata,
    Writer,
    api,
    edits,
    error,
    show,
)
from pomelo.twins.stripe.operations.ledger import book

INTENT = "/v1/payment_intents/{id}"
UNPAID = ("requires_payment_method", "requires_confirmation", "requires_action")
MINIMUM_CARD_AMOUNT = 50


class Intent:
    def __init__(self, account: Account, id_: str, *statuses: str) -> None:
        self.account = account
        self.row = account.get("payment_intents", id_)
        if self.row["status"] not in statuses:
            message = f"This PaymentIntent has a status of {self.row['status']}, not {' or '.join(statuses)}."
            raise error(message, code="payment_intent_unexpected_state")

    def save(self, event: str = "", **values: Any) -> Json:
        self.row = self.account.db.update("payment_intents", self.row, **values)
        return self.account.emit(f"payment_intent.{event}", self.row) if event else show("payment_intents", self.row)

    def use(self, payment_method: str | None) -> None:
        if payment_method:
            method = cards.payment_method(self.account, payment_method)
            if method["type"] not in self.row["payment_method_types"]:
                raise error("The PaymentIntent does not allow that type of payment method.", param="payment_method")
            self.save(payment_method=method["id"], status="requires_confirmation", next_action=None)

    def await_deposit(self) -> Json:
        address = f"0x{hashlib.sha1(self.row['id'].encode()).hexdigest()}"
        details = {
            "deposit_addresses": {"base": {"address": address, "supported_tokens": [{"token_currency": "usdc"}]}}
        }
        action = {"type": "crypto_display_details", "crypto_display_details": details}
        return self.save("requires_action", status="requires_action", next_action=action)

    def confirm(self) -> Json | Reply:
        if not self.row["payment_method"]:
            if "crypto" not in self.row["payment_method_types"]:
                raise error("The PaymentIntent is missing a payment method.", code="payment_intent_unexpected_state")
            return self.save() if self.row["next_action"] else self.await_deposit()
        failure = cards.decline(self.account.get("payment_methods", self.row["payment_method"]))
        if failure is None:
            return self.pay()
        charge = self._charge("failed", failure_code=failure["code"], failure_message=failure["message"])
        failure["charge"] = self.account.emit("charge.failed", charge)["id"]
        state = {"status": "requires_payment_method", "payment_method": None, "last_payment_error": failure}
        # Returned and not raised, because the failed charge stays.
        return Reply({"error": failure | {"payment_intent": self.save("payment_failed", **state)}}, 402)

    def pay(self) -> Json:
        charge = self._charge("succeeded")
        if self.row["capture_method"] != "manual":
            return self.capture(self.row["amount"], "charge.succeeded")
        self.account.emit("charge.succeeded", charge)
        held = {"status": "requires_capture", "amount_capturable": self.row["amount"]}
        return self.save("amount_capturable_updated", **held)

    def capture(self, amount: int, event: str) -> Json:
        db = self.account.db
        charge = db.find("charges", id=self.row["latest_charge"]) or self._charge("succeeded")
        entry = book(self.account, "charge", charge, amount)
        self.account.emit(
            event, db.update("charges", charge, captured=True, amount_captured=amount, balance_transaction=entry)
        )
        return self.save("succeeded", status="succeeded", amount_received=amount, amount_capturable=0)

    def _charge(self, status: str, **more: Any) -> Row:
        keys = ("amount", "currency", "customer", "payment_method", "description", "receipt_email", "metadata")
        method = self.account.db.find("payment_methods", id=self.row["payment_method"])
        details = {"type": "card", "card": method["card"]} if method else {"type": "crypto"}
        copied = {key: self.row[key] for key in keys} | {"payment_method_details": details}
        charge = self.account.create("charges", status=status, payment_intent=self.row["id"], **copied, **more)
        self.save(latest_charge=charge["id"], next_action=None, last_payment_error=None)
        return charge


class Details(Scope):
    def __init__(
        self,
        account: Writer,
        customer: str | None = None,
        description: str | None = None,
        receipt_email: str | None = None,
        metadata: Metadata = None,
    ) -> None:
        if customer:
            account.get("customers", customer, "customer")
        self.metadata = metadata
        self.values = {"customer": customer, "description": description, "receipt_email": receipt_email}


class Checkout(Scope):
    """Parameters that Stripe takes and that change nothing here, since no browser or bank takes part."""

    def __init__(
        self,
        automatic_payment_methods: Json | None = None,
        payment_method_options: Json | None = None,
        payment_method_data: dict[Literal["type"], Literal["crypto"]] | None = None,
        off_session: bool | str | None = None,
        error_on_requires_action: bool | None = None,
        use_stripe_sdk: bool | None = None,
        return_url: str | None = None,
        setup_future_usage: str | None = None,
        statement_descriptor: str | None = None,
        statement_descriptor_suffix: str | None = None,
        shipping: Json | None = None,
    ) -> None:
        pass


def open_intent(account: Account, **values: Any) -> Intent:
    id_ = account.new_id("payment_intents")
    secret = f"{id_}_secret_{hashlib.sha1(id_.encode()).hexdigest()[:16]}"
    row = account.create("payment_intents", id=id_, status=UNPAID[0], client_secret=secret, **values)
    account.emit("payment_intent.created", row)
    return Intent(account, id_, *UNPAID)


@api.operation("POST /v1/payment_intents")
def create_payment_intent(
    account: Writer,
    amount: Amount,
    currency: Currency,
    details: Details,
    _: Checkout,
    payment_method_types: list[Literal["card", "crypto", "link"]] | None = None,
    payment_method: str | None = None,
    confirm: bool = False,
    capture_method: Literal["automatic", "automatic_async", "manual"] = "automatic",
    confirmation_method: Literal["automatic", "manual"] = "automatic",
) -> Json | Reply:
    """Create a PaymentIntent. One of type `crypto` at once awaits a deposit."""
    types = payment_method_types or ["card"]
    values = {"amount": amount, "currency": currency, "payment_method_types": types}
    values |= {"capture_method": capture_method, "confirmation_method": confirmation_method}
    intent = open_intent(account, **_payable(values), **edits({}, details.metadata, **details.values))
    intent.use(payment_method)
    return intent.confirm() if confirm or types == ["crypto"] else intent.save()


@api.operation(f"GET {INTENT}")
def retrieve_payment_intent(account: Account, id: str) -> Json:
    """Get a PaymentIntent."""
    return account.retrieve("payment_intents", id)


@api.operation("GET /v1/payment_intents")
def list_payment_intents(listing: Listing, customer: str | None = None) -> Reply:
    """List PaymentIntents, newest first."""
    return listing.of("payment_intents", customer=customer)


@api.operation(f"POST {INTENT}")
def update_payment_intent(
    account: Writer,
    id: str,
    details: Details,
    amount: Amount | None = None,
    currency: Currency | None = None,
    payment_method: str | None = None,
) -> Json:
    """Edit a PaymentIntent. Its amount and payment method can change only until it is paid."""
    row = account.get("payment_intents", id)
    intent = Intent(account, id, *(UNPAID if amount or currency or payment_method else [row["status"]]))
    intent.use(payment_method)
    values = edits(row, details.metadata, amount=amount, currency=currency, **details.values)
    if amount or currency:
        _payable(row | values)
    return intent.save(**values)


@api.operation(f"POST {INTENT}/confirm")
def confirm_payment_intent(account: Writer, id: str, _: Checkout, payment_method: str | None = None) -> Json | Reply:
    """Charge a PaymentIntent's payment method, such as pm_card_visa."""
    intent = Intent(account, id, *UNPAID)
    intent.use(payment_method)
    return intent.confirm()


@api.operation(f"POST {INTENT}/capture")
def capture_payment_intent(account: Writer, id: str, amount_to_capture: Amount | None = None) -> Json:
    """Capture the funds that a manual PaymentIntent holds."""
    intent = Intent(account, id, "requires_capture")
    if (amount := amount_to_capture or intent.row["amount"]) > intent.row["amount"]:
        raise error("The amount is more than can be captured.", code="amount_too_large", param="amount_to_capture")
    return intent.capture(amount, "charge.captured")


@api.operation(f"POST {INTENT}/cancel")
def cancel_payment_intent(
    account: Writer,
    id: str,
    cancellation_reason: Literal["duplicate", "fraudulent", "requested_by_customer", "abandoned"] | None = None,
) -> Json:
    """Cancel a PaymentIntent that has not succeeded."""
    ended = {"canceled_at": account.now, "cancellation_reason": cancellation_reason, "next_action": None}
    intent = Intent(account, id, *UNPAID, "processing", "requires_capture")
    return intent.save("canceled", status="canceled", amount_capturable=0, **ended)


@api.operation("POST /v1/test_helpers/payment_intents/{id}/simulate_crypto_deposit")
def simulate_crypto_deposit(
    account: Writer,
    id: str,
    transaction_hash: str | None = None,
    network: str | None = None,
    token_currency: str | None = None,
    buyer_wallet: str | None = None,
) -> Json:
    """Pay a crypto PaymentIntent that awaits its deposit."""
    intent = Intent(account, id, "requires_action")
    intent.save("processing", status="processing")
    return intent.pay()


def _payable(intent: Row) -> Row:
    if "crypto" in intent["payment_method_types"]:
        if intent["currency"] != "usd":
            raise error("Crypto payments must be in usd.", code="currency_not_supported", param="currency")
    elif intent["amount"] < MINIMUM_CARD_AMOUNT:
        raise error(f"Amount must be at least {MINIMUM_CARD_AMOUNT}.", code="amount_too_small", param="amount")
    return intent
