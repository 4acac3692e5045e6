"""The life of a PaymentIntent, paid by card or by a crypto deposit."""

import hashlib
from typing import Any

from pomelo.twins.kit import Json, Reply, Row
from pomelo.twins.stripe.operations import cards
from pomelo.twins.stripe.operations.base import Account, error
from pomelo.twins.stripe.operations.ledger import book
from pomelo.twins.stripe.operations.views import show

UNPAID = ("requires_payment_method", "requires_confirmation", "requires_action")
_CHARGE_INHERITS = (
    "amount currency customer description metadata payment_method receipt_email shipping statement_descriptor "
    "statement_descriptor_suffix"
)


class Intent:
    """A PaymentIntent that a call acts on. It must have one of `statuses`."""

    def __init__(self, account: Account, id_: str, *statuses: str) -> None:
        self.account = account
        self.row = account.get("payment_intents", id_)
        if self.row["status"] not in statuses:
            message = f"This PaymentIntent has a status of {self.row['status']}, not {' or '.join(statuses)}."
            raise error(message, code="payment_intent_unexpected_state")

    def save(self, event: str = "", **values: Any) -> Json:
        """Set these columns, emit `payment_intent.<event>` if one is named, and return the view."""
        self.row = self.account.db.update("payment_intents", self.row, **values)
        if event:
            return self.account.emit(f"payment_intent.{event}", self.row)
        return show("payment_intents", self.row)

    def use(self, payment_method: str | None) -> None:
        if payment_method:
            method = self._usable_method(payment_method)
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
            if self.row["next_action"]:
                return self.save()
            return self.await_deposit()
        method = self._usable_method(self.row["payment_method"])
        failure = cards.decline(method)
        if failure is None:
            if self.row["setup_future_usage"] and self.row["customer"]:
                self.account.edit("payment_method.attached", method, customer=self.row["customer"])
            elif not method["customer"] and not self.row["setup_future_usage"]:
                self.account.db.update("payment_methods", method, spent=True)
            return self.pay()
        charge = self._charge("failed", failure_code=failure["code"], failure_message=failure["message"])
        failure["charge"] = self.account.emit("charge.failed", charge)["id"]
        view = self.save(
            "payment_failed", status="requires_payment_method", payment_method=None, last_payment_error=failure
        )
        # Returned and not raised, because the failed charge stays.
        return Reply({"error": failure | {"payment_intent": view}}, 402)

    def pay(self, deposit: Json | None = None) -> Json:
        """Make a successful charge. `deposit` is what is known of a payment in crypto."""
        charge = self._charge("succeeded", deposit)
        if self.row["capture_method"] != "manual":
            return self.capture(self.row["amount"], "charge.succeeded")
        self.account.emit("charge.succeeded", charge)
        held = {"status": "requires_capture", "amount_capturable": self.row["amount"]}
        return self.save("amount_capturable_updated", **held)

    def capture(self, amount: int, event: str) -> Json:
        db = self.account.db
        charge = db.find("charges", id=self.row["latest_charge"]) or self._charge("succeeded")
        entry = book(self.account, "charge", charge, amount)
        charge = db.update("charges", charge, captured=True, amount_captured=amount, balance_transaction=entry)
        self.account.emit(event, charge)
        return self.save("succeeded", status="succeeded", amount_received=amount, amount_capturable=0)

    def _usable_method(self, id_: str) -> Row:
        method = cards.payment_method(self.account, id_)
        if method["customer"] not in (None, self.row["customer"]):
            message = f"The payment method belongs to {method['customer']}, who is not this PaymentIntent's customer."
            raise error(message, param="payment_method")
        return method

    def _charge(self, status: str, deposit: Json | None = None, **more: Any) -> Row:
        copied = {key: self.row[key] for key in _CHARGE_INHERITS.split()}
        copied["payment_method_details"] = {"type": "crypto", "crypto": deposit or {}}
        method = self.account.db.find("payment_methods", id=self.row["payment_method"])
        if method:
            copied["payment_method_details"] = {"type": "card", "card": method["card"]}
            copied["billing_details"] = method["billing_details"]
        charge = self.account.create("charges", status=status, payment_intent=self.row["id"], **copied, **more)
        self.save(latest_charge=charge["id"], next_action=None, last_payment_error=None)
        return charge


def open_intent(account: Account, **values: Any) -> Intent:
    id_ = account.new_id("payment_intents")
    secret = f"{id_}_secret_{hashlib.sha1(id_.encode()).hexdigest()[:16]}"
    row = account.create("payment_intents", id=id_, status=UNPAID[0], client_secret=secret, **values)
    account.emit("payment_intent.created", row)
    return Intent(account, id_, *UNPAID)
