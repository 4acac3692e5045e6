"""Reading a user's text file. The command line imports this: keep it light."""

import os

from pomelo.core.errors import Invalid

MAX_FILE_BYTES = 20 * 1024 * 1024
STDIN = 0
_BOM = b"\xef\xbb\xbf"


def read(file: str | os.PathLike[str] | int, limit: int = MAX_FILE_BYTES) -> str:
    """Return the text of a path or of `STDIN`, as `decode` gives it. Raises Invalid."""
    name = "stdin" if file == STDIN else str(file)
    try:
        with open(file, "rb", closefd=file != STDIN) as opened:
            return decode(opened.read(limit + len(_BOM) + 1), name, limit)
    except OSError as error:
        raise Invalid(f"cannot read {name}: {error.strerror}") from None


def decode(data: bytes, source: str, limit: int = MAX_FILE_BYTES) -> str:
    """Return UTF-8 data, with or without a BOM, as text whose lines end in LF. Raises Invalid, naming `source`."""
    data = data.removeprefix(_BOM)
    if len(data) > limit:
        raise Invalid(f"{source} is larger than the limit of {limit >> 20} MiB")
    try:
        return data.decode().replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{source}:{line}: not UTF-8 text; save the file as UTF-8") from None
