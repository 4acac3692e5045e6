"""Only `store/` builds Redis commands and keys. import-linter checks the imports, and these check the rest."""

import re
from pathlib import Path

import pomelo
from pomelo.store import keys
from pomelo.store.change import Change

PACKAGE = Path(pomelo.__file__).parent


def lines_outside_the_store():
    for path in PACKAGE.rglob("*.py"):
        if not path.is_relative_to(PACKAGE / "store"):
            for number, line in enumerate(path.read_text().splitlines(), 1):
                yield f"{path.relative_to(PACKAGE)}:{number}", line


def test_nothing_outside_the_store_uses_its_private_attributes(redis_store):
    names = [name for name in (*dir(redis_store), *dir(Change)) if re.fullmatch(r"_[a-z]\w+", name)]
    assert {"_redis", "_write", "_expect"} <= set(names)
    use = re.compile(rf"(?<!\bself)\.({'|'.join(names)})\b")
    assert [place for place, line in lines_outside_the_store() if use.search(line)] == []


def test_the_header_of_keys_py_lists_every_key_that_0_1_0_stored():
    patterns = []
    for listed in re.findall(r"^    (pom:\S+|celery\S+)", keys.__doc__, re.MULTILINE):
        patterns.append(re.sub(r"[A-Z]+|\bn\b", "[^:]+", listed))
    released = (Path(__file__).parents[1] / "release" / "format-1.json").read_text()
    stored = set(re.findall(r'^\["[A-Z]+", "(pom:[^"]+)"', released, re.MULTILINE))
    assert len(stored) > 20
    assert [key for key in stored if not re.fullmatch("|".join(patterns), key)] == []
