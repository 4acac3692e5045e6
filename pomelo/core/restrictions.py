"""What a project forbade its agents at one moment, such as when a batch was submitted."""

from pomelo.core.wire import Model


class PolicyFile(Model):
    """One file of a policy. Its content stays in the project's git repository, and out of Redis."""

    sha256: str
    blob: str | None = None  # its id in git; None if the project's folder is no repository
    executable: bool = False


class PolicyVersion(Model):
    """A policy's command, and the files that it had then, by their paths from the project's folder."""

    command: str
    timeout: float
    files: dict[str, PolicyFile] = {}


class Rules(Model):
    """The `deny` and `ask` rules of one of the agent CLI's settings files, in that CLI's own syntax."""

    folder: str = "."  # the one that the file applies to, as a path from the folder in which agents work
    deny: list[str] = []
    ask: list[str] = []


class Restrictions(Model):
    """A project's policy and rules, and its own set-up, whose hooks can forbid things too."""

    policy: PolicyVersion | None = None
    rules: list[Rules] = []
    setup: str | None = None  # the digest of a version of the set-up, if agents are to get that
