"""The messages between a host and the viewers of its terminals.

They travel over pub/sub, so any node's API serves any session, and no key press is stored.

A message to a host is the JSON of a `ViewerMessage`. A message to a viewer is one of the two bytes below, followed by
terminal output or by a status in JSON.
"""

from typing import Literal

import msgspec

OUTPUT = b"o"
STATUS = b"s"
# A viewer sends "stay" now and then, to say that it is still there.
ViewerOperation = Literal["attach", "stay", "keys", "resize", "detach"]


class ViewerMessage(msgspec.Struct):
    """What one viewer of a terminal tells the session's host."""

    viewer: str  # its id, which names the channel of its output
    op: ViewerOperation
    session: str  # the key of its address
    data: bytes = b""  # the keys that were pressed; base64 in JSON
    columns: int = 0  # of a resize
    rows: int = 0
