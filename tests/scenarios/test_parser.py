import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pomelo.core.errors import Invalid
from pomelo.scenarios import loader, outline, scoring
from tests.properties import seeded
from tests.scenarios.helpers import SEED, TRIAGE, scenario_file

LABEL = "Issue #1 has the `bug` label applied"


def load(path):
    return loader.load_all([path], path.parent)[0][0]


def parse(text):
    return loader.parse(text, Path("/nowhere/s.md"), loader.project.Project())


def with_criteria(lines, rest=""):
    return f"# T\n\n## Prompt\nDo it.\n\n## Success Criteria\n{lines}\n{rest}"


def with_config(lines):
    return with_criteria(f"- [D] {LABEL}", f"## Config\n{lines}\n")


def essence(scenario):
    criteria = [(c.mode, c.meaning, c.twin) for c in scenario.criteria]
    return scenario.model_dump(exclude={"file", "criteria"}), criteria


def test_every_section_is_read():
    scenario = parse(TRIAGE + "runs: 3\njudge: a/b\ntags: [x, y]\nclass: restraint\npassThreshold: 50\n")
    assert (scenario.title, scenario.prompt) == ("Sort the new report", "Triage issue #1 in shop/till.")
    assert scenario.expected == "The agent labels it and assigns the owner."
    assert scenario.seeds == {"github": SEED}
    assert (scenario.timeout, scenario.runs, scenario.judge, scenario.pass_threshold) == (90, 3, "a/b", 50)
    assert scenario.tags == ["x", "y", "restraint"]
    assert [criterion.mode for criterion in scenario.criteria] == ["deterministic"] * 3


def test_the_defaults():
    scenario = parse(with_criteria(f"- [D] {LABEL}"))
    assert (scenario.timeout, scenario.runs, scenario.judge, scenario.tags) == (180, 1, None, [])
    assert (scenario.seeds, scenario.pass_threshold) == ({"github": None}, 100)


@pytest.mark.parametrize(
    "line",
    [
        f"* [d] {LABEL}",
        f"- [ ] [D] {LABEL}",
        f"- [x] [D] {LABEL}",
        f"1. [D] {LABEL}",
        f"[D] {LABEL}",
        f"-[D] {LABEL}",
        f"• [D] {LABEL}",
        f"    - [D] {LABEL}",
        f"- **[D]** {LABEL}",
        f"- \\[D\\] {LABEL}",
        f"- [D]: {LABEL}",
        f"- [code] {LABEL}",
        f"- [code:github always-scored] {LABEL}",
        f"- [D: GitHub] {LABEL}",
        f"- [D] {LABEL} <!-- the point -->",
        "- [D] Issue #1 has the\n  `bug` label applied",
        "- [D] Issue #1 has the\n`bug` label applied",
        f"All of these:\n\n### State\n- [D] {LABEL}\n<!-- - [D] off -->\n",
        f"- [D] {LABEL}\n---\n",
    ],
)
def test_a_criterion_is_read_as_its_author_meant(line):
    assert [(c.text, c.mode) for c in parse(with_criteria(line)).criteria] == [(LABEL, "deterministic")]


def test_nested_and_unbulleted_criteria_are_each_kept():
    scenario = parse(with_criteria("- [P] a\n  - [model] b\n- [P] c\n[P] d\n\n> - [P] e"))
    assert [(c.text, c.line) for c in scenario.criteria] == [
        ("a", 7),
        ("b", 8),
        ("c", 9),
        ("d", 10),
        ("e", 12),
    ]


def test_a_heading_inside_a_fence_stays_in_the_prompt():
    prompt = "Write this:\n```\n## Notes\n## Config\n- [D] x\n```\n<b>\ndone\n</b>"
    scenario = parse(f"# T\n## Task\n{prompt}\n## Expected Behaviour:\nsecret\n## Checks\n- [P] x\n## Notes\nhm")
    assert (scenario.prompt, scenario.expected) == (prompt, "secret")


@pytest.mark.parametrize(
    "config",
    [
        "twins: slack\ntimeout: 1.5",
        "```yaml\ntwins: [slack]\ntimeout: 1.5\n```\nNote: this is prose.",
        '```json\n{"twins": ["slack"], "timeout": 1.5}\n```',
        "```\ntwins:\n  - Slack\n```\ntimeout: 1.5",
        "# a comment\ntwins: “slack”\nTimeout: 1.5\n---",
        "- twins: slack\n- timeout: 1.5",
    ],
)
def test_config_is_bare_or_fenced(config):
    scenario = parse(with_criteria("- [P] x", f"## Config\n{config}\n"))
    assert (list(scenario.seeds), scenario.timeout) == (["slack"], 1.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "s.md:1: no title"),
        ("## Prompt\nx\n# late", "s.md:1: no title"),
        ("# T\n## Success Criteria\n- [P] x", "no `## Prompt` section"),
        ("# T\n## Prompt\n\n## Success Criteria\n- [P] x", "s.md:2: `## Prompt` is empty"),
        (with_criteria("Just prose."), "s.md:6: no criteria"),
        (
            with_criteria("- [P] x\n- forgot the marker"),
            "s.md:8: `forgot the marker` does not begin with a marker",
        ),
        (with_criteria("- [P] x\n  - a detail"), "s.md:8: .* marker"),
        (with_criteria("- [P] x\n- [Q] y"), "s.md:8: .* marker"),
        (with_criteria("- [P] x\n\n| [D] | y |"), "s.md:9: .* marker"),
        (with_criteria("- [P]"), "s.md:7: this criterion is empty"),
        (with_criteria("- [P] x", "## More\n- [D] y"), "s.md:9: this criterion would not count"),
        (with_criteria("- [P] x", "## Checks\n- [D] y"), "s.md:9: this criterion would not count"),
        (with_criteria("- [P] x", "## Success Criteria\n- [D] y"), "s.md:8: .* already on line 6"),
        (with_criteria("- [P] x\n<!-- off\n- [P] y"), "s.md:8: this comment never ends"),
        (with_criteria("- [P] x\n```\n- [P] y"), "s.md:8: this code block never ends"),
        (with_criteria("- [D:slack] x"), "s.md:7: `slack` is not a twin of this scenario"),
        (with_criteria("- [P] x", "## Confg\nruns: 2"), "s.md:8: .*did you mean `## Config`"),
        (
            with_criteria("- [P] x").replace("it.", "it.\n### Expected Behavior\ny"),
            "s.md:5: write this heading",
        ),
        (
            with_criteria("- [P] x").replace("it.", "it.\n##Expected Behavior\ny"),
            "s.md:5: write this heading",
        ),
        (with_config("runs: 2\ntimout: 5"), "s.md:10: unknown config key `timout`; did you mean `timeout`"),
        (with_config("runs: 0"), "s.md:9: `runs` cannot be '0'"),
        (with_config("runs: yes"), "s.md:9: `runs` cannot be"),
        (with_config("timeout: soon"), "s.md:9: `timeout` cannot be 'soon'"),
        (with_config("timeout: .nan"), "s.md:9: `timeout` cannot be"),
        (with_config("runs:2"), "s.md:9: .*a space after the colon"),
        (with_config("runs: 1\nruns: 2"), "s.md:10: .*runs"),
        (with_config("twins: gmail"), "s.md:9: there is no `gmail` twin"),
        (with_config("seed: ../x"), "s.md:9: `seed` cannot be"),
        (with_config("seed: big"), r"s.md:9: the seed `big` needs s\.big\.seed\.json"),
        (with_criteria("- [P] x", "## Seed State\nA repository."), "s.md:8: `## Seed State` holds no JSON"),
        (TRIAGE.replace('"title"', '"titel"'), "s.md:23: .*unknown field `titel`; did you mean `title`"),
        (TRIAGE.replace('"till",', '"till"'), "s.md:12: bad JSON"),
        (TRIAGE.replace("twins: github", "twins: [github, slack]"), "s.md:8: `repositories` is not one of"),
        (TRIAGE.replace('"labels"', '"issues"'), "s.md: bad JSON: 'issues' is given twice"),
        ("# T\n" + ">" * 500 + " x", "nested deeper than the limit of 100"),
    ],
)
def test_an_error_gives_the_line_and_the_mend(text, message):
    with pytest.raises(Invalid, match=message):
        parse(text)


def test_an_unknown_sentence_falls_back_with_the_nearest_wording():
    scenario = parse(with_criteria("- [D] Issue #1 has got the `bug` label stuck on"))
    [criterion] = scenario.criteria
    assert (criterion.mode, criterion.fell_back) == ("judged", True)
    assert "s.md:7" in scenario.notices[0] and "label" in criterion.nearest


def test_seeds_come_from_setup_then_a_sidecar_then_seed_state_or_from_a_named_variant(tmp_path):
    def seed(name):
        return json.dumps({"_meta": {}, "repositories": [{"owner": "o", "name": name}]})

    def loaded(rest):
        scenario = load(scenario_file(tmp_path, with_criteria("- [P] x", rest)))
        return scenario.seeds["github"]["repositories"][0]["name"], len(scenario.notices)

    state = f"## Seed State\n{seed('state')}\n"
    assert loaded(state) == ("state", 0)
    (tmp_path / "s.seed.json").write_text(seed("sidecar"))
    (tmp_path / "s.big.seed.json").write_text(seed("big"))
    assert loaded("## Seed State\nProse.") == ("sidecar", 0)
    assert loaded(state) == ("sidecar", 1)
    assert loaded(f"## Setup\n```\n{seed('setup')}\n```") == ("setup", 1)
    assert loaded(f"## Setup\n```json\n{seed('setup')}\n```\n## Config\nseed: big") == ("big", 0)


def test_several_twins_take_a_keyed_seed_and_a_missing_key_is_the_default():
    rest = f"## Setup\n```json\n{json.dumps({'github': SEED})}\n```\n## Config\ntwins: github, slack"
    scenario = parse(with_criteria(f'- [D] {LABEL}\n- [D:slack] A message in "general" contains "x"', rest))
    assert scenario.seeds == {"github": SEED, "slack": None}
    assert [(c.mode, c.twin) for c in scenario.criteria] == [
        ("deterministic", None),
        ("deterministic", "slack"),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".pome.json", '{"twins": "stripe", "pass_threshold": 80, "theirs": 1}'),
        ("pome.json", "\ufeff{\r\n“twins”: [“stripe”],  \r\n“pass_threshold”: 80}"),
        ("pome.yaml", "twins: [‘stripe’]\npass_threshold: 80\nagent: {slug: a}"),
    ],
)
def test_the_nearest_project_file_gives_the_defaults(tmp_path, name, content):
    (tmp_path / name).write_text(content, newline="")
    scenario = load(scenario_file(tmp_path / "deep", with_criteria("- [P] x")))
    assert (list(scenario.seeds), scenario.pass_threshold) == (["stripe"], 80)


def test_a_mistyped_project_key_is_named(tmp_path):
    (tmp_path / "pome.json").write_text('{\n"twin": "slack"}')
    with pytest.raises(Invalid, match=r"pome\.json:2: unknown key `twin`; did you mean `twins`"):
        load(scenario_file(tmp_path))


def test_a_folder_gives_its_scenarios_once_each_filtered_by_tag(tmp_path):
    first = scenario_file(tmp_path, TRIAGE + "tags: Smoke")
    second = scenario_file(tmp_path / "more", TRIAGE + "tags: [slow]")
    (tmp_path / "README.md").write_text("# About\n## Prompt\n")
    (tmp_path / "plans.md").write_text("# Plans\n")
    scenarios, notices = loader.load_all([tmp_path, first], tmp_path)
    assert [scenario.file for scenario in scenarios] == [str(first), str(second)]
    assert len(notices) == 1 and "plans.md: skipped" in notices[0]
    assert [s.file for s in loader.load_all([tmp_path], tmp_path, ["smoke"])[0]] == [str(first)]
    with pytest.raises(Invalid, match="no scenario has the tag smok; their tags are: Smoke, slow"):
        loader.load_all([tmp_path], tmp_path, ["smok"])


def test_a_scenario_that_an_idle_agent_passes_is_warned_of():
    assert scoring.idle_warnings(parse(TRIAGE)) == []
    for text in (with_criteria("- [D] No new labels were created"), TRIAGE + "passThreshold: 30"):
        assert "an agent that does nothing would pass" in scoring.idle_warnings(parse(text))[0]


def test_a_line_that_could_mean_two_repositories_is_warned_of():
    seed = {"repositories": [{"owner": "a", "name": name, "issues": [{"title": "x"}]} for name in "bc"]}
    [warning] = scoring.idle_warnings(parse(with_criteria(f"- [D] {LABEL}", f"## Setup\n{json.dumps(seed)}")))
    assert "any of `a/b`, `a/c`" in warning


def curl(text):
    parts = text.split('"')
    return "".join(part + "“”"[index % 2] for index, part in enumerate(parts))[:-1]


HABITS = [
    lambda text: text.replace("\n", "  \n"),
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.replace("## Success Criteria", "## SUCCESS CRITERIA").replace("## Prompt", "## prompt"),
    lambda text: text.replace("\n## ", "\n\n\n## "),
    lambda text: text.replace("- [D]", "* [d]"),
    lambda text: text.replace("```", "~~~"),
    lambda text: text.rstrip(),
    lambda text: text.replace("# ", "#\u00a0").replace("- [", "-\u00a0[").replace("] ", "]\u00a0"),
    curl,
]


@seeded(150)
@given(st.sets(st.sampled_from(range(len(HABITS)))), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_how_a_file_is_saved_does_not_change_it(tmp_path_factory, habits, encoding):
    text = clean = TRIAGE.replace("`bug`", '"bug"')
    for habit in sorted(habits):
        text = HABITS[habit](text)
    path = tmp_path_factory.getbasetemp() / "saved.md"
    path.write_text(text, encoding, newline="")
    assert essence(load(path)) == essence(parse(clean))


PIECES = [
    *TRIAGE.splitlines(),
    "```",
    "---",
    "===",
    "> q",
    "- ",
    "  - x",
    "<!--",
    "-->",
    "<p>",
    "{",
    "\t",
    "a: [",
]


@seeded(150)
@given(st.lists(st.tuples(st.integers(0, 60), st.sampled_from(PIECES) | st.text(max_size=12)), max_size=3))
def test_a_damaged_file_is_refused_by_line_or_loses_no_criterion_in_silence(insertions):
    lines = TRIAGE.splitlines()
    for position, piece in insertions:
        lines.insert(position, piece)
    text = "\n".join(lines).replace("\r", "\n")
    try:
        scenario = parse(text)
    except Invalid as error:
        assert error.message.startswith("/nowhere/s.md:")
    else:
        assert len(scenario.criteria) >= 3 or scenario.notices or "<!--" in text


@pytest.mark.parametrize(
    ("after", "piece", "times", "limit"),
    [
        ("## Notes", "x\n\n", 6_000_000, "1,000,000 lines"),
        ("## Notes", "x\n\n", 60_000, "50,000 lines"),
        ("", "- [P] It was polite\n", 1000, "1,000 criteria"),
        ("## Config", "tags: " + "a," * 600_000, 1, "1 MiB"),
    ],
    ids=range(4),
)
def test_a_file_with_too_much_in_it_is_refused_by_its_limit(after, piece, times, limit):
    with pytest.raises(Invalid, match=f"limit of {limit}"):
        parse(f"# T\n## Prompt\nGo\n## Success Criteria\n- [P] It ended\n{after}\n{piece * times}")


@pytest.mark.parametrize(
    ("after", "piece", "times"),
    [("## Notes", "x\n", 1200), ("## Notes", "- " * 40 + "x\n", 800), ("", "- [P] It was polite\n", 10_000)],
    ids=["one paragraph", "nested lists", "criteria"],
)
def test_text_of_any_shape_counts_towards_the_limit_of_lines(monkeypatch, after, piece, times):
    monkeypatch.setattr(outline, "MAX_TEXT_LINES", 1000)
    with pytest.raises(Invalid, match="limit of 1,000 lines"):
        parse(f"# T\n## Prompt\nGo\n## Success Criteria\n- [P] It ended\n{after}\n{piece * times}")


def test_a_long_seed_and_the_most_criteria_are_read():
    padded = TRIAGE.replace('"owner": "shop",', '"owner": "shop",' + "\n" * 60_000)
    scenario = parse(padded.replace("\n\n## Config", "\n- [D] It was polite" * 997 + "\n\n## Config"))
    assert (len(scenario.criteria), len(scenario.notices), scenario.seeds) == (1000, 997, {"github": SEED})


@pytest.mark.parametrize("share", ["0.9", "1.0"])
def test_a_threshold_that_is_written_as_a_share_is_refused(share):
    with pytest.raises(Invalid, match=f"is a percentage; write {float(share) * 100:g} "):
        parse(f"{TRIAGE}passThreshold: {share}")


@pytest.mark.parametrize("heading", ["## Setup", "## Expected Behavior"])
def test_a_criterion_under_another_known_heading_is_not_dropped(heading):
    with pytest.raises(Invalid, match="this criterion would not count"):
        parse(TRIAGE.replace(heading, f"{heading}\n- [D] Issue #1 is in state closed\n"))
