"""Resuming a batch as it was."""

from pomelo.testing.sandbox import eventually
from tests.scenarios.helpers import workbench


def test_a_batch_resumes_with_its_own_variables_and_refuses_other_options(pome, scenarios, tmp_path):
    workbench(tmp_path, 'touch started; until [ -e go ]; do sleep 0.02; done; [ "$PIN" = 7 ] && triage')
    batch = pome("run", "s.md", "--env", "PIN=7", "--concurrency", "2", "--detach").stdout.strip()
    eventually((tmp_path / "started").exists)
    scenarios.cancel(batch)
    (tmp_path / "go").touch()
    for changed in (["s.md", "--concurrency", "3"], ["--nodes"]):
        refused = pome("run", *changed, "--resume", batch)
        assert (refused.returncode, "as it was" in refused.stderr) == (2, True)
    scenarios._post("resume", batch=batch)  # as the app does, with no variables
    assert scenarios.wait(batch).summary.passed == 1
