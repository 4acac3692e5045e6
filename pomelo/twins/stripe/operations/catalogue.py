"""Products and prices."""

from typing import Annotated

from pydantic import Field

from pomelo.twins.kit import Json, Name, Reply
from pomelo.twins.stripe.operations.base import Account, Listing, Writer, api, edits
from pomelo.twins.stripe.operations.params import Currency, Metadata, Recurring, Whole, stored


@api.operation("POST /v1/products")
def create_product(
    account: Writer, name: Name, description: Name | None = None, active: bool = True, metadata: Metadata = None
) -> Json:
    """Create a product."""
    row = account.create("products", name=name, description=description, active=active, **edits({}, metadata or {}))
    return account.emit("product.created", row)


@api.operation("GET /v1/products/{id}", tool=False)
def retrieve_product(account: Account, id: str) -> Json:
    return account.retrieve("products", id)


@api.operation("GET /v1/products")
def list_products(listing: Listing, active: bool | None = None) -> Reply:
    """List products, newest first."""
    return listing.of("products", active=active)


@api.operation("POST /v1/prices")
def create_price(
    account: Writer,
    product: str,
    currency: Currency,
    unit_amount: Annotated[int, Field(ge=0, le=99_999_999), Whole],
    recurring: Recurring | None = None,
    active: bool = True,
    metadata: Metadata = None,
) -> Json:
    """Create a price for a product."""
    account.get("products", product, "product")
    values = {"product": product, "currency": currency, "unit_amount": unit_amount, "recurring": stored(recurring)}
    values |= edits({}, metadata or {})
    return account.emit("price.created", account.create("prices", active=active, **values))


@api.operation("GET /v1/prices/{id}", tool=False)
def retrieve_price(account: Account, id: str) -> Json:
    return account.retrieve("prices", id)


@api.operation("GET /v1/prices")
def list_prices(listing: Listing, product: str | None = None, active: bool | None = None) -> Reply:
    """List prices, newest first."""
    return listing.of("prices", product=listing.known("products", product), active=active)
