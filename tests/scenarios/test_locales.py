from tests.scenarios.helpers import TRIAGE, scenario_file


def test_a_title_that_the_locale_cannot_show_is_printed_with_escapes(pome_process, tmp_path):
    scenario_file(tmp_path, TRIAGE.replace("Sort", "Caf\u00e9"))
    done = pome_process("check", "s.md", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (done.returncode, done.stdout.split()[0]) == (0, r"Caf\xe9"), done.stderr
