"""Customers and their payment methods."""

from typing import Annotated, Literal

from pydantic import Field

from pomelo.twins.kit import Json, Lacked, Reply, Row, Scope
from pomelo.twins.stripe.operations import cards
from pomelo.twins.stripe.operations.base import Account, Listing, Paging, Writer, api, edits, error
from pomelo.twins.stripe.operations.lacked import METHODS, MethodType
from pomelo.twins.stripe.operations.params import (
    Address,
    BillingDetails,
    Cleared,
    CustomerShipping,
    Email,
    InvoiceSettings,
    Metadata,
    Params,
    stored,
)
from pomelo.twins.stripe.operations.views import show


class Card(Params):
    number: str | None = None
    token: str | None = None
    exp_month: int | None = None
    exp_year: int | None = None
    cvc: str = ""
    networks: Annotated[Json | None, Lacked] = None

    def shown(self, account: Account) -> Json:
        if self.token:
            return cards.from_name(account, self.token, "tok_")
        if self.number is None or self.exp_month is None or self.exp_year is None:
            name = next(name for name in ("number", "exp_month", "exp_year") if getattr(self, name) is None)
            raise error(f"Missing required param: card[{name}].", code="parameter_missing", param=f"card[{name}]")
        return cards.from_number(account, self.number, self.exp_month, self.exp_year, self.cvc)


class CustomerDetails(Scope):
    """What may be set when a customer is created or edited."""

    def __init__(
        self,
        name: Annotated[str, Field(max_length=256)] | None = None,
        email: Email | None = None,
        phone: Annotated[str, Field(max_length=20)] | None = None,
        description: str | None = None,
        address: Address | Cleared | None = None,
        shipping: CustomerShipping | Cleared | None = None,
        invoice_settings: InvoiceSettings | None = None,
        metadata: Metadata = None,
    ) -> None:
        self.metadata = metadata
        self.values = {"name": name, "email": email, "phone": phone, "description": description}
        self.objects = {"address": stored(address), "shipping": stored(shipping)}
        self.invoice_settings: Json = {}
        if invoice_settings:
            self.invoice_settings = invoice_settings.model_dump(exclude_unset=True)

    def changes_to(self, row: Row) -> Json:
        """Return the columns that these details set on a customer."""
        settings = row.get("invoice_settings", {}) | edits({}, **self.invoice_settings)
        return edits(row, self.metadata, invoice_settings=settings, **self.values, **self.objects)


@api.operation("POST /v1/customers")
def create_customer(account: Writer, details: CustomerDetails, payment_method: str | None = None) -> Json:
    """Create a customer."""
    id_ = account.new_id("customers")
    values = details.changes_to({})
    method = None
    if payment_method:
        method = cards.payment_method(account, payment_method)
    if method and values["invoice_settings"].get("default_payment_method") == payment_method:
        values["invoice_settings"]["default_payment_method"] = method["id"]
    row = account.create("customers", id=id_, **values)
    customer = account.emit("customer.created", row)
    if method:
        attach_payment_method(account, method["id"], id_)
    _check_default_method(account, id_, values)
    return customer


@api.operation("GET /v1/customers/{id}")
def retrieve_customer(account: Account, id: str) -> Json:
    """Get a customer."""
    return account.retrieve("customers", id)


@api.operation("POST /v1/customers/{id}")
def update_customer(account: Writer, id: str, details: CustomerDetails) -> Json:
    """Edit a customer."""
    row = account.get("customers", id)
    values = details.changes_to(row)
    _check_default_method(account, id, values)
    return account.edit("customer.updated", row, **values)


def _check_default_method(account: Account, customer: str, values: Json) -> None:
    id_ = values["invoice_settings"].get("default_payment_method")
    if id_ and not account.db.find("payment_methods", id=id_, customer=customer):
        message = f"The customer does not have a payment method with the ID {id_}. It must be attached first."
        raise error(message, code="resource_missing", param="invoice_settings[default_payment_method]")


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
def list_customer_payment_methods(listing: Paging, customer: str | None = None, type: str | None = None) -> Reply:
    """List the payment methods of a customer."""
    if type not in (None, "card", *METHODS):
        raise error(f"Invalid type: {type}", param="type")
    if customer:
        listing.account.get("customers", customer)
    return listing.of("payment_methods", customer=customer, type=type)


@api.operation("POST /v1/payment_methods")
def create_payment_method(
    account: Writer,
    type: Annotated[Literal["card"], MethodType],
    card: Card,
    billing_details: BillingDetails | None = None,
    metadata: Metadata = None,
) -> Json:
    """Create a payment method from a test card."""
    shown = card.shown(account)
    values = edits({}, metadata, billing_details=stored(billing_details))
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
    cards.check_attachable(method)
    return account.edit("payment_method.attached", method, customer=customer)


@api.operation("POST /v1/payment_methods/{id}/detach")
def detach_payment_method(account: Writer, id: str) -> Json:
    """Detach a payment method from its customer."""
    method = account.get("payment_methods", id)
    if not method["customer"]:
        raise error("The payment method is not attached to a customer.")
    owner = account.db.get("customers", id=method["customer"])
    if owner["invoice_settings"].get("default_payment_method") == id:
        settings = owner["invoice_settings"] | {"default_payment_method": None}
        account.edit("customer.updated", owner, invoice_settings=settings)
    return account.edit("payment_method.detached", method, customer=None, spent=True)
