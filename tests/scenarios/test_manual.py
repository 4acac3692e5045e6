import shutil

import pytest

from tests.release.test_manual import ROOT, follow


@pytest.mark.parametrize("page", ["docs/scenarios.md", "docs/twins.md"])
def test_a_page_can_be_followed(pomelo_projects, page):
    project = pomelo_projects(trusted=False)
    shutil.copytree(ROOT / "examples/scenarios", project.path / "examples/scenarios")
    assert follow(page, project)
