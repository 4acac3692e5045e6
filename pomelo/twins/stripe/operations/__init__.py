"""Stripe's operations. Importing a module registers its routes and tools."""

from pomelo.twins.stripe.operations import catalogue, customers, intents, ledger, search, x402
from pomelo.twins.stripe.operations.base import api

__all__ = ["api", "catalogue", "customers", "intents", "ledger", "search", "x402"]
