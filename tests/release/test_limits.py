"""Input past a stated limit is refused by name, in a process that could not hold it."""

import resource

import pytest

SCENARIO = "# T\n## Prompt\nGo\n## Success Criteria\n- [D] No new labels were created\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
DEEP = "[" * 5000 + "]" * 5000
HUGE = None  # 8 GiB, sparse


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))


@pytest.mark.parametrize(
    ("words", "files", "limit"),
    [
        ("agent send work/claude --file p.txt", {"p.txt": HUGE}, "1 MiB"),
        ("agent start work --system-prompt-file p.txt", {"p.txt": HUGE}, "1 MiB"),
        ("policy test Read", {"pom.yml": BOMB}, "limit"),
        ("fleet submit t.csv", {"t.csv": HUGE}, "20 MiB"),
        ("fleet submit t.yml", {"t.yml": BOMB}, "limit"),
        ("fleet submit t.json", {"t.json": DEEP}, "100"),
        ("fleet submit t.csv", {"t.csv": "id,prompt\n" + "".join(f"t{n},go\n" for n in range(100_001))}, "100,000"),
        ("scenario check s.md", {"s.md": HUGE}, "20 MiB"),
        ("scenario check s.md", {"s.md": SCENARIO, "s.seed.json": HUGE}, "20 MiB"),
        ("scenario check s.md", {"s.md": SCENARIO, "s.seed.json": DEEP}, "100"),
        ("scenario check s.md", {"s.md": f"{SCENARIO}## Config\n```yaml\n{BOMB}```\n"}, "limit"),
        ("scenario run s.md --agent true --runs 100001", {"s.md": SCENARIO}, "100000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_refused(pomelo_sandbox, words, files, limit):
    project = pomelo_sandbox.project()
    project.client.workspaces()  # the stack must not start under the cap
    for name, text in files.items():
        with open(project.path / name, "w") as file:
            file.truncate(2**33) if text is HUGE else file.write(text)
    done = project.pom(*words.split(), preexec_fn=cap_memory)
    said = done.stdout + done.stderr
    assert done.returncode in (1, 2) and limit in said and "Traceback" not in said, said[:500]
