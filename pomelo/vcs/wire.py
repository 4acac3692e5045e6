"""The form in which commits travel between nodes and clients. A client loads this without loading `packs`."""

from pomelo.core.wire import Model


class Pack(Model):
    """A commit and its objects, for a repository that has the commits that it `needs`."""

    needs: list[str]
    data: str  # base64
    lfs: dict[str, str] = {}  # the content of its Git LFS files in base64, by id
