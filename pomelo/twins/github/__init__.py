"""The GitHub twin."""

from pomelo.twins.github import operations, predicates, schema, seed
from pomelo.twins.github.operations.base import GitHubDialect
from pomelo.twins.kit import Service

SERVICE = Service(
    name="github",
    schema=schema.SCHEMA,
    seed_model=seed.GitHubSeed,
    plant=seed.plant,
    default_seed=seed.DEFAULT,
    api=operations.api,
    sentences=predicates.sentences,
    dialect=GitHubDialect(),
)
