"""The operations on PaymentIntents."""

from typing import Annotated, Literal

from pydantic import BaseModel

from pomelo.twins.kit import Json, Reply, Row, Scope
from pomelo.twins.stripe.operations.base import Account, Amount, Currency, Listing, Metadata, Writer, api, edits, error
from pomelo.twins.stripe.operations.lacked import MethodType
from pomelo.twins.stripe.operations.payment import UNPAID, Intent, open_intent

INTENT = "/v1/payment_intents/{id}"
MINIMUM_CARD_AMOUNT = 50
Types = list[Annotated[Literal["card", "crypto", "link"], MethodType]]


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


class Automatic(BaseModel):
    enabled: bool
    allow_redirects: Literal["always", "never"] = "always"


class Checkout(Scope):
    """Parameters for the browser and the bank. Neither takes part here, so most are only shown back or dropped."""

    def __init__(
        self,
        automatic_payment_methods: Automatic | None = None,
        payment_method_options: Json | None = None,
        payment_method_data: dict[Literal["type"], Literal["crypto"]] | None = None,
        off_session: bool | str | None = None,
        error_on_requires_action: bool | None = None,
        use_stripe_sdk: bool | None = None,
        return_url: str | None = None,
        setup_future_usage: Literal["on_session", "off_session", ""] | None = None,
        statement_descriptor: str | None = None,
        statement_descriptor_suffix: str | None = None,
        shipping: Json | None = None,
    ) -> None:
        self.values: Json = {
            "automatic_payment_methods": automatic_payment_methods and automatic_payment_methods.model_dump(),
            "payment_method_options": payment_method_options,
            "setup_future_usage": setup_future_usage,
            "statement_descriptor": statement_descriptor,
            "statement_descriptor_suffix": statement_descriptor_suffix,
            "shipping": shipping,
        }


@api.operation("POST /v1/payment_intents")
def create_payment_intent(
    account: Writer,
    amount: Amount,
    currency: Currency,
    details: Details,
    checkout: Checkout,
    payment_method_types: Types | None = None,
    allowed_payment_method_types: Types | None = None,
    payment_method: str | None = None,
    confirm: bool = False,
    capture_method: Literal["automatic", "automatic_async", "manual"] = "automatic",
    confirmation_method: Literal["automatic", "manual"] = "automatic",
) -> Json | Reply:
    """Create a PaymentIntent. One of type `crypto` at once awaits a deposit."""
    types = payment_method_types or allowed_payment_method_types or ["card"]
    values = {"amount": amount, "currency": currency, "payment_method_types": types}
    values |= {"capture_method": capture_method, "confirmation_method": confirmation_method}
    intent = open_intent(
        account, **_payable(values), **edits({}, details.metadata, **details.values, **checkout.values)
    )
    intent.use(payment_method)
    return intent.confirm() if confirm or types == ["crypto"] else intent.save()


@api.operation(f"GET {INTENT}")
def retrieve_payment_intent(account: Account, id: str, client_secret: str | None = None) -> Json:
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
    checkout: Checkout,
    amount: Amount | None = None,
    currency: Currency | None = None,
    payment_method: str | None = None,
) -> Json:
    """Edit a PaymentIntent. Its amount and payment method can change only until it is paid."""
    row = account.get("payment_intents", id)
    intent = Intent(account, id, *(UNPAID if amount or currency or payment_method else [row["status"]]))
    values = edits(row, details.metadata, amount=amount, currency=currency, **details.values, **checkout.values)
    if amount or currency:
        _payable(row | values)
    intent.save(**values)
    intent.use(payment_method)
    return intent.save()


@api.operation(f"POST {INTENT}/confirm")
def confirm_payment_intent(
    account: Writer, id: str, checkout: Checkout, payment_method: str | None = None
) -> Json | Reply:
    """Charge a PaymentIntent's payment method, such as pm_card_visa."""
    intent = Intent(account, id, *UNPAID)
    intent.save(**edits(intent.row, **checkout.values))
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
