"""The `[D]` sentences about GitHub. Importing a module registers its own."""

from pomelo.twins.github.predicates import code, comments, items
from pomelo.twins.github.predicates.subjects import sentences

__all__ = ["code", "comments", "items", "sentences"]
