"""Slack's operations, named as its Web API names them.

Importing a module registers its routes and tools.
"""

from pomelo.twins.slack.operations import canvases, conversations, files, marks, messages, search, tools, users
from pomelo.twins.slack.operations.base import api

__all__ = ["api", "canvases", "conversations", "files", "marks", "messages", "search", "tools", "users"]
