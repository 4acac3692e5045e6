"""Callers' environments and other secrets, which must reach neither Redis nor a disk."""

import hashlib
import json
import os
from collections import OrderedDict
from contextlib import suppress

from pomelo.core.supervisor_client import Secrets

MOST_ENTRIES = 2000


class Vault:
    """Keeps the entries that were used last.

    Each one is also appended to `memory_file`, if there is one. A supervisor that inherits that descriptor from a
    killed one starts with its entries.
    """

    def __init__(self, memory_file: int | None) -> None:
        self.memory_file = memory_file
        self.entries: OrderedDict[str, Secrets] = OrderedDict()
        self._lines = 0
        if memory_file is not None:
            for line in os.pread(memory_file, os.fstat(memory_file).st_size, 0).splitlines():
                with suppress(ValueError):  # a line that the kill cut short
                    reference, secrets = json.loads(line)
                    self.entries[reference] = secrets
            self._rewrite(memory_file)

    def stash(self, key: str, secrets: Secrets) -> str:
        """Keep the secrets, and return a reference to them.

        It is the same for the same secrets, and says nothing about them to one who lacks `key`.
        """
        reference = hashlib.sha256(json.dumps([key, secrets], sort_keys=True).encode()).hexdigest()[:32]
        self.put(reference, secrets)
        return reference

    def put(self, reference: str, secrets: Secrets) -> None:
        """Keep the secrets under that reference, and drop the entry that was used longest ago if there are too many."""
        is_new = reference not in self.entries
        self.entries[reference] = secrets
        self.entries.move_to_end(reference)
        while len(self.entries) > MOST_ENTRIES:
            self.entries.popitem(last=False)
        if self.memory_file is None or not is_new:
            return
        if self._lines >= 2 * MOST_ENTRIES:
            self._rewrite(self.memory_file)
        else:
            os.pwrite(self.memory_file, _line(reference, secrets), os.fstat(self.memory_file).st_size)
            self._lines += 1

    def fetch(self, reference: str) -> Secrets:
        """Return the secrets under that reference. They are empty for one that is not known."""
        if reference not in self.entries:
            return {}
        self.entries.move_to_end(reference)
        return self.entries[reference]

    def _rewrite(self, memory_file: int) -> None:
        content = b"".join(_line(reference, secrets) for reference, secrets in self.entries.items())
        os.pwrite(memory_file, content, 0)
        os.ftruncate(memory_file, len(content))
        self._lines = len(self.entries)


def _line(reference: str, secrets: Secrets) -> bytes:
    return json.dumps([reference, secrets]).encode() + b"\n"
