"""The GitHub twin."""

from pomelo.twins.github import operations, planting, predicates, schema, seed
from pomelo.twins.github.operations.base import GitHubDialect
from pomelo.twins.kit import Service

SERVICE = Service(
    name="github",
    schema=schema.SCHEMA,
    seed_model=seed.GitHubSeed,
    plant=planting.plant,
    default_seed=seed.DEFAULT,
    api=operations.api,
    sentences=predicates.sentences,
    dialect=GitHubDialect(),
)
