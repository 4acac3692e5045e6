"""The messages between a host and the viewers of its terminals.

They travel over pub/sub, so any node's API serves any session, and no key press is stored.

A message to a host is JSON with `viewer` and `op` (attach, stay, keys, resize or detach). A message to a viewer is one
of the two bytes below, followed by terminal output or by a status in JSON.
"""

OUTPUT = b"o"
STATUS = b"s"
