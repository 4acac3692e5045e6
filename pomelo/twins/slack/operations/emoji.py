"""Which names are emoji."""

from functools import cache

from pomelo.twins.kit import Db

_SKIN_TONES = [f"skin-tone-{tone}" for tone in range(2, 7)]
_SLACKS_OWN = ("bowtie", "shipit", "simple_smile", "slack", "squirrel")


def is_emoji(db: Db, name: str) -> bool:
    """Whether a name without colons is a standard emoji, with or without a skin tone, or one of the team's."""
    base, has_tone, tone = name.partition("::")
    if has_tone:
        return tone in _SKIN_TONES and is_emoji(db, base)
    # A seed that has a reaction need not list its emoji as well.
    return base in _standard_names() or bool(db.find("emoji", name=base) or db.find("reactions", name=base))


@cache
def _standard_names() -> frozenset[str]:
    from emoji_data_python import emoji_data  # it reads a megabyte of JSON, which most runs do without

    return frozenset(name for emoji in emoji_data for name in emoji.short_names).union(_SLACKS_OWN)
