"""The content of Git LFS files travels between nodes with the commits that point to it."""

from pomelo.testing import standin
from pomelo.testing.cluster import Cluster
from tests.fleet.helpers import run, ticket
from tests.realistic import commit
from tests.support import bash


def test_large_files_reach_a_node_and_come_back_without_a_push():
    with Cluster({".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}) as cluster:
        node = cluster.add("far", {"POM_FLOWER_PORT": "off"})
        cluster.wait_until_ready()
        mine = cluster.remote("far")
        for clone in (mine, node.clone):
            clone.git("lfs", "install", "--local")
        commit(mine, {"mine.bin": "only on the laptop\n"}, "Unpushed")
        assert run(mine, ticket("a", bash("cat mine.bin mine.bin > theirs.bin"), model=standin.MODEL)).ok
        assert mine.git("show", "pom/a:theirs.bin").startswith("version https://git-lfs")
        mine.git("switch", "--quiet", "pom/a")
        assert (mine.path / "theirs.bin").read_text() == "only on the laptop\n" * 2
