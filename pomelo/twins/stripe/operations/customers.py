"""Customers and their payment methods."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from pomelo.twins.kit import Json, Reply, Row, Scope
from pomelo.twins.stripe.operations import cards
from pomelo.twins.stripe.operations.base import Account, Listing, Metadata, Writer, api, edits, error
from pomelo.twins.stripe.operations.lacked import MethodType
from pomelo.twins.stripe.operations.views import show


class Card(BaseModel):
    number: str = ""
    token: str = ""
    exp_month: Annotated[int, Field(ge=1, le=12)] = 12
    exp_year: int = 2040
    cvc: str = ""


class Details(Scope):
    def __init__(
        self,
        name: str | None = None,
        email: Annotated[str, Field(pattern=r"^$|^\S+@\S+$")] | None = None,
        phone: str | None = None,
        description: str | None = None,
        address: Json | None = None,
        shipping: Json | None = None,
        invoice_settings: Json | None = None,
        metadata: Metadata = None,
    ) -> None:
        self.metadata = metadata
        self.values = {"name": name, "email": email, "phone": phone, "description": description}
        self.objects = {"address": address, "shipping": shipping, "invoice_settings": invoice_settings}

    def over(self, row: Row) -> Json:
        return edits(row, self.metadata, **self.values, **self.objects)


@api.operation("POST /v1/customers")
def create_customer(account: Writer, details: Details, payment_method: str | None = None) -> Json:
    """Create a customer."""
    customer = account.emit("customer.created", account.create("customers", **details.over({})))
    if payment_method:
        attach_payment_method(account, payment_method, customer["id"])
    return customer


@api.operation("GET /v1/customers/{id}")
def retrieve_customer(account: Account, id: str) -> Json:
    """Get a customer."""
    return account.retrieve("customers", id)


@api.operation("POST /v1/customers/{id}")
def update_customer(account: Writer, id: str, details: Details) -> Json:
    """Edit a customer."""
    row = account.get("customers", id)
    return account.edit("customer.updated", row, **details.over(row))


@api.operation("DELETE /v1/customers/{id}")
def delete_customer(account: Writer, id: str) -> Json:
    """Delete a customer."""
    row = account.get("customers", id)
    for method in account.db.rows("payment_methods", customer=id):
        detach_payment_method(account, method["id"])
    account.emit("customer.deleted", row)
    return show("customers", account.db.update("customers", row, deleted=True))


@api.operation("GET /v1/customers")
def list_customers(listing: Listing, email: str | None = None) -> Reply:
    """List customers, newest first."""
    return listing.of("customers", email=email, deleted=False)


@api.operation("GET /v1/customers/{customer}/payment_methods", "GET /v1/payment_methods")
def list_customer_payment_methods(listing: Listing, customer: str | None = None, type: str | None = None) -> Reply:
    """List the payment methods of a customer."""
    return listing.of(
        "payment_methods", customer=customer and listing.account.get("customers", customer)["id"], type=type
    )


@api.operation("POST /v1/payment_methods")
def create_payment_method(
    account: Writer,
    type: Annotated[Literal["card"], MethodType],
    card: Card,
    billing_details: Json | None = None,
    metadata: Metadata = None,
) -> Json:
    """Create a payment method from a test card."""
    shown = cards.describe(card.number or card.token, card.exp_month, card.exp_year)
    values = edits({}, metadata, billing_details=billing_details)
    return show("payment_methods", account.create("payment_methods", type=type, card=shown, **values))


@api.operation("GET /v1/payment_methods/{id}")
def retrieve_payment_method(account: Account, id: str) -> Json:
    """Get a payment method."""
    return account.retrieve("payment_methods", id)


@api.operation("POST /v1/payment_methods/{id}/attach")
def attach_payment_method(account: Writer, id: str, customer: str) -> Json:
    """Attach a payment method to a customer."""
    method = cards.payment_method(account, id, "id")
    account.get("customers", customer, "customer")
    if method["customer"] not in (None, customer):
        raise error("The payment method is already attached to another customer.")
    return account.edit("payment_method.attached", method, customer=customer)


@api.operation("POST /v1/payment_methods/{id}/detach")
def detach_payment_method(account: Writer, id: str) -> Json:
    """Detach a payment method from its customer."""
    method = account.get("payment_methods", id)
    if not method["customer"]:
        raise error("The payment method is not attached to a customer.")
    return account.edit("payment_method.detached", method, customer=None)
