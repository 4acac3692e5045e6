"""Stripe's test cards. The last four digits decide whether a card is declined."""

from pomelo.twins.kit import Json, Row
from pomelo.twins.stripe.operations.base import Account, error

_NAMED = {
    "visa": "4242424242424242",
    "mastercard": "5555555555554444",
    "amex": "378282246310005",
    "chargeDeclined": "4000000000000002",
    "chargeDeclinedInsufficientFunds": "4000000000009995",
    "chargeDeclinedLostCard": "4000000000009987",
    "chargeDeclinedStolenCard": "4000000000009979",
    "chargeDeclinedExpiredCard": "4000000000000069",
    "chargeDeclinedIncorrectCvc": "4000000000000127",
    "chargeDeclinedProcessingError": "4000000000000119",
    "chargeCustomerFail": "4000000000000341",
}
_DECLINES = {
    "0002": ("card_declined", "generic_decline", "Your card was declined."),
    "0341": ("card_declined", "generic_decline", "Your card was declined."),
    "9995": ("card_declined", "insufficient_funds", "Your card has insufficient funds."),
    "9987": ("card_declined", "lost_card", "Your card was declined."),
    "9979": ("card_declined", "stolen_card", "Your card was declined."),
    "0069": ("expired_card", "expired_card", "Your card has expired."),
    "0127": ("incorrect_cvc", "incorrect_cvc", "Your card's security code is incorrect."),
    "0119": ("processing_error", "processing_error", "An error occurred while processing your card."),
}
_BRANDS = {"3": "amex", "4": "visa", "5": "mastercard", "6": "discover"}


def describe(number: str, exp_month: int = 12, exp_year: int = 2040) -> Json:
    """What Stripe shows of a card, given its number or a test token such as tok_visa."""
    number = _named(number, "tok_") or number.replace(" ", "")
    if not (number.isascii() and number.isdigit() and 12 <= len(number) <= 19 and _passes_luhn(number)):
        raise error("Your card number is incorrect.", 402, "card_error", code="incorrect_number", param="number")
    expiry = {"exp_month": exp_month, "exp_year": exp_year}
    return {"brand": _BRANDS.get(number[0], "unknown"), "last4": number[-4:], "funding": "credit", **expiry}


def payment_method(account: Account, id_: str, param: str = "payment_method") -> Row:
    """Each use of a test id such as pm_card_visa makes a new PaymentMethod."""
    if number := _named(id_, "pm_card_"):
        return account.create("payment_methods", type="card", card=describe(number))
    return account.get("payment_methods", id_, param)


def decline(method: Row) -> Json | None:
    found = _DECLINES.get(method["card"]["last4"]) if method["card"] else None
    return (
        {"type": "card_error", **dict(zip(("code", "decline_code", "message"), found, strict=True))} if found else None
    )


def _named(id_: str, prefix: str) -> str | None:
    return _NAMED.get(id_.removeprefix(prefix).removeprefix("visa_")) if id_.startswith(prefix) else None


def _passes_luhn(number: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + i % 2), 10)) for i, digit in enumerate(number[::-1])) % 10 == 0
