"""The operations on PaymentIntents."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pomelo.twins.kit import Json, Reply, Row, Scope
from pomelo.twins.stripe.operations.base import Account, Listing, Writer, api, edits, error, sent
from pomelo.twins.stripe.operations.lacked import METHODS, MethodType, refusal
from pomelo.twins.stripe.operations.params import (
    Amount,
    Cleared,
    Currency,
    Descriptor,
    Email,
    Metadata,
    Params,
    Shipping,
    stored,
)
from pomelo.twins.stripe.operations.payment import UNPAID, Intent, open_intent

INTENT = "/v1/payment_intents/{id}"
USUAL_MINIMUM = 50
MINIMUMS = {
    "aed": 200,
    "bgn": 100,
    "czk": 1_500,
    "dkk": 250,
    "gbp": 30,
    "hkd": 400,
    "huf": 17_500,
    "mxn": 1_000,
    "myr": 200,
    "nok": 300,
    "pln": 200,
    "ron": 200,
    "sek": 300,
    "thb": 1_000,
}
_ONLY_WITH_CONFIRM = ("error_on_requires_action", "off_session", "return_url")
Types = list[Annotated[Literal["card", "crypto", "link"], MethodType]]


class IntentDetails(Scope):
    """What may be set when a PaymentIntent is created or edited, besides its amount."""

    def __init__(
        self,
        account: Writer,
        customer: str | None = None,
        description: Annotated[str, Field(max_length=1_000)] | None = None,
        receipt_email: Email | None = None,
        statement_descriptor: Descriptor | None = None,
        statement_descriptor_suffix: Descriptor | None = None,
        metadata: Metadata = None,
    ) -> None:
        if customer:
            account.get("customers", customer, "customer")
        self.metadata = metadata
        self._values = {
            "customer": customer,
            "description": description,
            "receipt_email": receipt_email,
            "statement_descriptor": statement_descriptor,
            "statement_descriptor_suffix": statement_descriptor_suffix,
        }

    def values_for(self, types: list[str]) -> Json:
        """Return the columns to set on a PaymentIntent that takes these types of payment method."""
        if self._values["statement_descriptor"] and "card" in types:
            message = "The statement_descriptor parameter is not supported for cards. Use statement_descriptor_suffix."
            raise error(message, param="statement_descriptor")
        return self._values


class Automatic(Params):
    enabled: bool
    allow_redirects: Literal["always", "never"] = "always"


def _only_crypto(data: Json) -> Json:
    if data != {"type": "crypto"}:
        raise refusal("`payment_method_data` but for the type `crypto`", "payment_method_data")
    return data


def _known_options(options: Json) -> Json:
    for method, values in options.items():
        if method not in ("card", *METHODS):
            raise ValueError(f"Received unknown parameter: {method}")
        if method != "crypto" and values not in ("", {"request_three_d_secure": "automatic"}):
            raise refusal(f"these options for `{method}`", "payment_method_options")
    return {method: values for method, values in options.items() if values}


class Checkout(Scope):
    """What may be set when a PaymentIntent is created, edited or confirmed."""

    def __init__(
        self,
        payment_method_options: Annotated[Json, AfterValidator(_known_options)] | None = None,
        payment_method_data: Annotated[Json, AfterValidator(_only_crypto)] | None = None,
        setup_future_usage: Literal["on_session", "off_session", ""] | None = None,
        shipping: Shipping | Cleared | None = None,
    ) -> None:
        self.values: Json = {
            "payment_method_options": payment_method_options,
            "setup_future_usage": setup_future_usage,
            "shipping": stored(shipping),
        }


class Confirmation(Scope):
    """What to do if the customer has to act. No card of the twin's asks for that."""

    def __init__(
        self,
        checkout: Checkout,
        off_session: bool | Literal["one_off", "recurring"] | None = None,
        error_on_requires_action: bool | None = None,
        use_stripe_sdk: bool | None = None,
        return_url: Annotated[str, Field(pattern=r"^[a-zA-Z][a-zA-Z0-9+.-]*://")] | None = None,
    ) -> None:
        if off_session and checkout.values["setup_future_usage"]:
            raise error("You cannot confirm with `off_session=true` when `setup_future_usage` is also set.")
        self.handles_redirects = bool(return_url or off_session or error_on_requires_action)

    def confirm(self, intent: Intent) -> Json | Reply:
        automatic = intent.row["automatic_payment_methods"] or {}
        if automatic.get("enabled") and automatic["allow_redirects"] == "always" and not self.handles_redirects:
            message = (
                "This PaymentIntent accepts payment methods that may redirect your customer, so you must provide "
                "a `return_url`, or set `automatic_payment_methods[allow_redirects]` to `never`."
            )
            raise error(message, param="return_url")
        return intent.confirm()


@api.operation("POST /v1/payment_intents")
def create_payment_intent(
    account: Writer,
    amount: Amount,
    currency: Currency,
    details: IntentDetails,
    checkout: Checkout,
    confirmation: Confirmation,
    automatic_payment_methods: Automatic | None = None,
    payment_method_types: Types | None = None,
    allowed_payment_method_types: Types | None = None,
    payment_method: str | None = None,
    confirm: bool = False,
    capture_method: Literal["automatic", "automatic_async", "manual"] = "automatic",
    confirmation_method: Literal["automatic", "manual"] = "automatic",
) -> Json | Reply:
    """Create a PaymentIntent. One of type `crypto` at once awaits a deposit."""
    for name in _ONLY_WITH_CONFIRM:
        if not confirm and account.call.arguments.get(name) is not None:
            raise error(f"The parameter `{name}` cannot be passed unless `confirm` is set to true.", param=name)
    if automatic_payment_methods and automatic_payment_methods.enabled and payment_method_types:
        message = "You may only specify one of these parameters: automatic_payment_methods, payment_method_types."
        raise error(message, param="automatic_payment_methods")
    types: list[str] = [*(payment_method_types or allowed_payment_method_types or ["card"])]
    values: Json = {
        "amount": amount,
        "currency": currency,
        "payment_method_types": types,
        "capture_method": capture_method,
        "confirmation_method": confirmation_method,
        "automatic_payment_methods": stored(automatic_payment_methods),
        "allowed_payment_method_types": allowed_payment_method_types,
    }
    values |= edits({}, details.metadata, **details.values_for(types), **checkout.values)
    _check_amount(values)
    intent = open_intent(account, **values)
    intent.use(payment_method)
    if confirm or types == ["crypto"]:
        return confirmation.confirm(intent)
    return intent.save()


@api.operation(f"GET {INTENT}")
def retrieve_payment_intent(account: Account, id: str, client_secret: str | None = None) -> Json:
    """Get a PaymentIntent."""
    intent = account.retrieve("payment_intents", id)
    if client_secret not in (None, intent["client_secret"]):
        raise error("The client_secret provided does not match this PaymentIntent's.", param="client_secret")
    return intent


@api.operation("GET /v1/payment_intents")
def list_payment_intents(listing: Listing, customer: str | None = None) -> Reply:
    """List PaymentIntents, newest first."""
    return listing.of("payment_intents", customer=listing.known("customers", customer))


@api.operation(f"POST {INTENT}")
def update_payment_intent(
    account: Writer,
    id: str,
    details: IntentDetails,
    checkout: Checkout,
    amount: Amount | None = None,
    currency: Currency | None = None,
    payment_method: str | None = None,
) -> Json:
    """Edit a PaymentIntent. Its amount and payment method can change only until it is paid."""
    row = account.get("payment_intents", id)
    changes_payment = amount or currency or payment_method
    allowed = UNPAID if changes_payment else (row["status"],)
    intent = Intent(account, id, *allowed)
    given = details.values_for(row["payment_method_types"]) | checkout.values
    values = edits(row, details.metadata, amount=amount, currency=currency, **given)
    changes_customer = row["customer"] and values.get("customer", row["customer"]) != row["customer"]
    if changes_customer and row["status"] not in UNPAID:
        raise error("The customer of a PaymentIntent cannot be changed once it is paid.", param="customer")
    if amount or currency:
        _check_amount(row | values)
    intent.save(**values)
    intent.use(payment_method)
    return intent.save()


@api.operation(f"POST {INTENT}/confirm")
def confirm_payment_intent(
    account: Writer, id: str, checkout: Checkout, confirmation: Confirmation, payment_method: str | None = None
) -> Json | Reply:
    """Charge a PaymentIntent's payment method, such as pm_card_visa."""
    intent = Intent(account, id, *UNPAID)
    intent.save(**edits(intent.row, **checkout.values))
    intent.use(payment_method)
    return confirmation.confirm(intent)


@api.operation(f"POST {INTENT}/capture")
def capture_payment_intent(account: Writer, id: str, amount_to_capture: Amount | None = None) -> Json:
    """Capture the funds that a manual PaymentIntent holds."""
    intent = Intent(account, id, "requires_capture")
    amount = amount_to_capture or intent.row["amount"]
    if amount > intent.row["amount"]:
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
    if "crypto" not in intent.row["payment_method_types"]:
        raise error("The PaymentIntent does not await a crypto deposit.", code="payment_intent_unexpected_state")
    deposit = sent(
        transaction_hash=transaction_hash, network=network, token_currency=token_currency, buyer_address=buyer_wallet
    )
    intent.save("processing", status="processing")
    return intent.pay(deposit)


def _check_amount(intent: Row) -> None:
    """Refuse an amount or a currency that the PaymentIntent's payment methods cannot pay."""
    if "crypto" in intent["payment_method_types"]:
        if intent["currency"] != "usd":
            raise error("Crypto payments must be in usd.", code="currency_not_supported", param="currency")
        return
    minimum = MINIMUMS.get(intent["currency"], USUAL_MINIMUM)
    if intent["amount"] < minimum:
        raise error(f"Amount must be at least {minimum}.", code="amount_too_small", param="amount")
