"""Stripe's test cards. The last four digits decide whether a card is declined."""

import hashlib
import time

from pomelo.twins.kit import ApiError, Json, Row
from pomelo.twins.stripe.operations import lacked
from pomelo.twins.stripe.operations.base import Account, error

_NAMED = {
    "visa": "4242424242424242",
    "mastercard": "5555555555554444",
    "amex": "378282246310005",
    "discover": "6011111111111117",
    "visa_debit": "4000056655665556",
    "mastercard_debit": "5200828282828210",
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
_BRANDS = {"2": "mastercard", "3": "amex", "4": "visa", "5": "mastercard", "6": "discover"}
_DEBIT = (_NAMED["visa_debit"], _NAMED["mastercard_debit"])
_NUMBERS = (*_NAMED.values(), "4111111111111111", "4012888888881881", "2223003122003222", "371449635398431")
# Stripe's other test cards begin like this. Each stands for 3-D Secure, a dispute, a country or the
# like.
_LACKED_PREFIXES = ("400000", "400005", "410000", "510510", "555555", "601100", "601198", "30", "35", "36", "62")
_DECLINED_ON_ATTACHING = ("0002", "9995", "0069", "0127", "0119")


def from_number(account: Account, number: str, exp_month: int, exp_year: int, cvc: str) -> Json:
    """Return what Stripe shows of a test card, or raise its error for a bad one."""
    number = number.replace(" ", "").replace("-", "")
    if not (number.isascii() and number.isdigit() and 12 <= len(number) <= 19 and _passes_luhn(number)):
        raise _card_error("Your card number is incorrect.", "incorrect_number", "number")
    if number not in _NUMBERS:
        if number.startswith(_LACKED_PREFIXES):
            raise lacked.refusal(f"the test card that ends in {number[-4:]}", "card")
        message = "Your card was declined. Your request was in test mode, but used a non test card."
        raise _card_error(message, "card_declined", "number")
    today = time.gmtime(account.now)
    if exp_year < 100:
        exp_year += 2000
    if not today.tm_year <= exp_year <= today.tm_year + 50:
        raise _card_error("Your card's expiration year is invalid.", "invalid_expiry_year", "exp_year")
    if not 1 <= exp_month <= 12 or (exp_year, exp_month) < (today.tm_year, today.tm_mon):
        raise _card_error("Your card's expiration month is invalid.", "invalid_expiry_month", "exp_month")
    if cvc and not (cvc.isdecimal() and len(cvc) in (3, 4)):
        raise _card_error("Your card's security code is invalid.", "invalid_cvc", "cvc")
    return {
        "brand": _BRANDS[number[0]],
        "last4": number[-4:],
        "funding": "debit" if number in _DEBIT else "credit",
        "fingerprint": hashlib.sha1(number.encode()).hexdigest()[:16],
        "exp_month": exp_month,
        "exp_year": exp_year,
    }


def from_name(account: Account, id_: str, prefix: str) -> Json:
    """Return the card of a test id such as tok_visa or pm_card_visa."""
    name = id_.removeprefix(prefix)
    number = _NAMED.get(name) or _NAMED.get(name.removeprefix("visa_"))
    if not id_.startswith(prefix):
        raise error(f"No such token: '{id_}'", code="resource_missing", param="token")
    if number is None:
        raise lacked.refusal(f"the test card `{id_}`")
    return from_number(account, number, 12, time.gmtime(account.now).tm_year + 5, "")


def payment_method(account: Account, id_: str, param: str = "payment_method") -> Row:
    """Return a PaymentMethod that may still be used.

    Each use of an id like pm_card_visa makes one.
    """
    if id_.startswith("pm_card_"):
        return account.create("payment_methods", type="card", card=from_name(account, id_, "pm_card_"))
    method = account.get("payment_methods", id_, param)
    if method["spent"]:
        message = (
            "This PaymentMethod was previously used without being attached to a Customer, "
            "or was detached from a Customer, and may not be used again."
        )
        raise error(message, param="payment_method")
    return method


def check_attachable(method: Row) -> None:
    """Refuse a card that is declined when it is saved. Stripe asks the bank then, so most are."""
    failure = decline(method)
    if failure and method["card"]["last4"] in _DECLINED_ON_ATTACHING:
        raise ApiError(402, {"error": failure})


def decline(method: Row) -> Json | None:
    """Return the error with which the bank declines a payment method, or None if it pays."""
    card = method["card"]
    if not card or card["last4"] not in _DECLINES:
        return None
    code, decline_code, message = _DECLINES[card["last4"]]
    return {"type": "card_error", "code": code, "decline_code": decline_code, "message": message}


def _card_error(message: str, code: str, param: str) -> ApiError:
    return error(message, 402, "card_error", code=code, param=param)


def _passes_luhn(number: str) -> bool:
    total = 0
    for position, digit in enumerate(reversed(number)):
        value = int(digit)
        if position % 2 == 1:
            value *= 2
        total += value // 10 + value % 10
    return total % 10 == 0
