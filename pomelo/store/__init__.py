"""The gateway to Redis: typed operations on sessions, turns, tickets, blobs, nodes and tasks.

A read takes a `Store` and happens at once. A write takes a `Change`, and happens when `Store.commit` commits that.

Only this package knows Redis's commands and keys, which `keys.py` lists. The attributes of `Store`, `AsyncStore` and
`Change` that begin with an underscore are for all of its modules, and for nothing outside it.
"""
