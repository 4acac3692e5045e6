"""Attached terminals travel over pub/sub, so any node's API serves any session and no key press is stored.

To a host: JSON with `viewer` and `op` (attach, stay, keys, resize, detach). To a viewer: one of the two bytes below,
then terminal output or a JSON status.
"""

OUTPUT, STATUS = b"o", b"s"
