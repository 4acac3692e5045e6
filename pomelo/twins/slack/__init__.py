"""The Slack twin."""

from pomelo.twins.kit import Service
from pomelo.twins.slack import operations, predicates, schema, seed
from pomelo.twins.slack.operations.dialect import SlackDialect

SERVICE = Service(
    name="slack",
    schema=schema.SCHEMA,
    seed_model=seed.SlackSeed,
    plant=seed.plant,
    default_seed=seed.DEFAULT,
    api=operations.api,
    sentences=predicates.sentences,
    dialect=SlackDialect(),
)
