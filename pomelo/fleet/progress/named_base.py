"""What a ticket's base named, so that a retry can start from where that is by then."""

from pydantic import Field

from pomelo.core.wire import Model
from pomelo.fleet.wire import Commits


class NamedBase(Model):
    # By repository: the full name of a branch or a tag. There is none where the base was only a commit, nor where the
    # ticket went on from a branch of its own that was there before it.
    refs: dict[str, str] = Field(default_factory=dict)
    commits: Commits = Field(default_factory=dict)  # where the last retry found it
    was_replaced: bool = False  # by `retry --base`
