"""Which names are emoji."""

from functools import cache
from importlib.resources import files

from pomelo.twins.kit import Db

_SKIN_TONES = [f"skin-tone-{tone}" for tone in range(2, 7)]
_SLACKS_OWN = ("bowtie", "shipit", "simple_smile", "slack", "squirrel")


def is_emoji(db: Db, name: str) -> bool:
    """Return whether a name without colons is a standard emoji, in any skin tone, or the team's own."""
    base, has_tone, tone = name.partition("::")
    if has_tone:
        return tone in _SKIN_TONES and is_emoji(db, base)
    if base in standard_pictures() or base in _SLACKS_OWN:
        return True
    # A seed that has a reaction need not list its emoji as well.
    return bool(db.find("emoji", name=base) or db.find("reactions", name=base))


@cache
def standard_pictures() -> dict[str, str]:
    """Return the character of each of Slack's emoji names.

    Python's emoji libraries have GitHub's names, many of which Slack refuses.
    """
    pictures = {}
    for line in files("pomelo.twins.slack").joinpath("emoji_names.txt").read_text().splitlines():
        if not line.startswith("#"):
            code_points, *names = line.split()
            picture = "".join(chr(int(point, 16)) for point in code_points.split("-"))
            pictures.update(dict.fromkeys(names, picture))
    return pictures
