"""A resource behind the x402 protocol, backed by a crypto PaymentIntent.

Signatures are not verified.
"""

import base64
from typing import Literal

from pydantic import BaseModel, Field

from pomelo.twins.kit import Json, Reply, Row
from pomelo.twins.stripe.operations.base import Account, api, refuse_over_rest
from pomelo.twins.stripe.operations.payment import Intent, open_intent

PATH = "/x402/protected-resource"
NETWORK = "eip155:84532"
PRICE = 10_000  # millionths of a USDC, which is one cent
_OPEN = "SELECT * FROM payment_intents WHERE status = 'requires_action' AND metadata ->> 'x402' = ?"


class Authorization(BaseModel):
    payer: str = Field(alias="from", min_length=1)
    to: str
    value: int
    valid_after: int = Field(alias="validAfter")
    valid_before: int = Field(alias="validBefore")
    nonce: str = Field(min_length=1)


class Payload(BaseModel):
    authorization: Authorization
    signature: str = Field(min_length=1)


class Payment(BaseModel):
    version: Literal[1] = Field(alias="x402Version")
    scheme: Literal["exact"]
    network: str
    payload: Payload


@api.operation(f"GET {PATH}", reads=False)
def get_protected_resource(account: Account, x_payment: str = "") -> Json | Reply:
    """Fetch the paid resource. Without a valid base64 `x_payment` it answers with what to pay."""
    refuse_over_rest(account.call, "x_payment")
    row = account.db.one(_OPEN, PATH)
    if row is None:
        values = {"amount": 1, "currency": "usd", "payment_method_types": ["crypto"], "metadata": {"x402": PATH}}
        row = open_intent(account, **values).await_deposit()
    header = x_payment or account.call.request.headers.get("x-payment", "")
    objection = _objection(account, row, header)
    if objection:
        terms = {
            "scheme": "exact",
            "network": NETWORK,
            "maxAmountRequired": str(PRICE),
            "asset": "USDC",
            "payTo": _address(row),
            "resource": account.call.url + PATH,
            "mimeType": "application/json",
            "maxTimeoutSeconds": 300,
        }
        return Reply({"x402Version": 1, "error": objection, "accepts": [terms]}, 402)
    Intent(account, row["id"], "requires_action").pay()
    return {"ok": True, "resource": PATH, "payment_intent": row["id"]}


def _address(intent: Row) -> str:
    return str(intent["next_action"]["crypto_display_details"]["deposit_addresses"]["base"]["address"])


def _objection(account: Account, intent: Row, header: str) -> str | None:
    """Return why the header does not pay for the resource, or None if it does."""
    if not header:
        return "X-PAYMENT header is required"
    try:
        payment = Payment.model_validate_json(base64.b64decode(header))
    except ValueError:
        fields = "authorization: {from, to, value, validAfter, validBefore, nonce}, signature"
        return f"X-PAYMENT must be base64 of {{x402Version, scheme, network, payload: {{{fields}}}}}"
    terms = payment.payload.authorization
    if payment.network != NETWORK or terms.to.lower() != _address(intent):
        return "The payment is for another network or address"
    if terms.value != PRICE:
        return f"The payment must be for {PRICE}"
    if not terms.valid_after <= account.now < terms.valid_before:
        return "The payment is not valid now"
    return None
