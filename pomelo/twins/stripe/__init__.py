"""The Stripe twin."""

from pomelo.twins.kit import Service
from pomelo.twins.stripe import operations, predicates, schema, seed
from pomelo.twins.stripe.operations.dialect import StripeDialect

SERVICE = Service(
    name="stripe",
    schema=schema.SCHEMA,
    seed_model=seed.StripeSeed,
    plant=seed.plant,
    api=operations.api,
    sentences=predicates.sentences,
    dialect=StripeDialect(),
)
