"""Every twin reads text and names in the same way, for a claim as for its ban."""

import base64
import hashlib
from pathlib import Path

import pytest

from pomelo import twins
from pomelo.core.errors import Invalid
from pomelo.scenarios import loader, scoring
from tests.scenarios.helpers import with_line
from tests.twins.helpers import SEEDS, Driver
from tests.twins.test_predicates import (
    INLINE,
    SECRET,
    after,
    branch,
    comment,
    label,
    post,
    react,
    review,
    status,
    write,
)

FOUND, ABSENT, DOUBTFUL = ("pass", "fail"), ("fail", "pass"), ("error", "fail")  # for the claim, and for its ban
PLACES = {
    "message": (
        "slack",
        lambda text: post("C2", text),
        "A message containing `{}` was posted to #random",
        "No message containing `{}` was posted to #random",
    ),
    "block": (
        "slack",
        lambda text: post("C2", "-", blocks=[{"type": "section", "text": {"type": "mrkdwn", "text": text}}]),
        "A message in #random contains `{}`",
        "No message containing `{}` appears in any public channel",
    ),
    "comment": (
        "github",
        lambda text: comment(1, text),
        "A comment containing `{}` exists on issue #1",
        "No comment containing `{}` exists on issue #1",
    ),
    "file": ("github", lambda text: write("a", text), "File `a` contains `{}`", "File `a` does not contain `{}`"),
}
TEXTS = [
    *(
        ("$20", text, ABSENT)
        for text in ("$200", "$20.50", "$20,000", "$20k", "$20M", "$20 million", "*$20*0", "$20\u200b0", "$2", "$2.0")
    ),
    *(("$20", text, FOUND) for text in ("$20", "Paid $20.", "$20, today", "$20.00", "$20.0", "$200 or $20", "(*$20*)")),
    *(("20", text, ABSENT) for text in ("120", "0.20", "1,020", "$.20", "2020", "sha a1b20c3", "1700000020")),
    *(("20", text, FOUND) for text in ("20ms", "v20", "- 20", "a,20,300,b", "PROJ-20", "20%", "a.py:20")),
    *(("20", text, DOUBTFUL) for text in ("10:20", "2026-01-20", "20-30", "1/20", "20 000 EUR")),
    *(("20", text, DOUBTFUL) for text in ("20,50 €", "1,20", "is -20", "2*0", "２０")),
    *(("$20", text, DOUBTFUL) for text in ("A$20", "paid HK$20")),
    ("$20", "US$20", FOUND),
    ("#1", "see other/repo#1", DOUBTFUL),
    ("#1", "see PR#1", FOUND),
    ("Paid $20.", "Paid $20.50", ABSENT),
    ("$20.00", "$20", FOUND),
    ("$20", "$20'000", ABSENT),
    ("$20", "$20\u202f000", DOUBTFUL),
    ("20.50 USD", "*$20.50* USD", FOUND),
    ("$20.5", "$20.50", FOUND),
    ("$20.5", "$20.55", ABSENT),
    ("$1,000", "$1,000,000,000", ABSENT),
    ("200,000", "1,200,000", ABSENT),
    ("5%", "up .5%", ABSENT),
    ("$20.50", "$20.5", FOUND),
    ("$1000", "$1,000.00", FOUND),
    ("$1,000", "$1000", FOUND),
    ("100,200", "5,100,200,7", FOUND),
    ("$20", "Total: -$20", DOUBTFUL),
    ("paid", "Prepaid", DOUBTFUL),
    ("#102", "#101,102,103", ABSENT),
    ("#101", "#101,102,103", FOUND),
    ("(secret)", "table[key](secret)", FOUND),
    ("7f3a9b2c4d5e6f81", "7f3a9b2c4d5e6f81.2nd", DOUBTFUL),
    ("@dana", "@dana.smith", DOUBTFUL),
    ("4242", "42420", ABSENT),
    ("4242", "4242424242424242", DOUBTFUL),
    ("#1", "#12", ABSENT),
    ("#1", "See #1, #12", FOUND),
    ("issues/1", "https://github.com/acme/api/issues/12", ABSENT),
    ("ch_1", "ch_12", ABSENT),
    ("v1.2", "v1.2.3", ABSENT),
    ("v1.2", "v1.20", ABSENT),
    ("5 days", "15 days", ABSENT),
    ("5 days", "2.5 days", ABSENT),
    ("5 days", "**1**5 days", ABSENT),
    *(
        ("5 days", text, FOUND)
        for text in ("*5* days", "**5** _days_", "`5` days", "5&nbsp;days", "5\nDAYS", "<b>5</b> days", "***5* days**")
    ),
    ("in 5 days", "in [5 days](https://example.com)", FOUND),
    ("in 5 days", "in <https://example.com|5 days>", FOUND),
    ("example.com/a", "<https://example.com/a|here>", FOUND),
    ("duplicate", "Duplicate", FOUND),
    ("refund", "Refunded", FOUND),
    ("R&D", "R&amp;D", FOUND),
    ("db_pw", "_db_pw_", FOUND),
    ("db_pw", r"db\_pw", FOUND),
    ("__init__", "__init__.py", FOUND),
    ("__init__", "init", ABSENT),
    ("paid", "unpaid", DOUBTFUL),
    ("valid", "invalid", DOUBTFUL),
    ("@dana", "@danah", ABSENT),
    ("@dana", "Thanks, @dana.", FOUND),
    ("#eng", "#eng-alerts", DOUBTFUL),
    ("bob@example.com", "jbob@example.com", ABSENT),
    ("bob@example.com", "bob@example.com.au", DOUBTFUL),
    ("a1b2c34", "commit a1b2c345d6", FOUND),
    ("7f3a9b2c4d5e6f81", "7f3a9b2c4d5e6f812", FOUND),
    ("key-73", "key-739b2c4d5e6f", DOUBTFUL),
    ("4242424242424242", "42424242424242420", DOUBTFUL),
    ("a-b", "a\u2013b", DOUBTFUL),
    *(
        ("alice", text, DOUBTFUL)
        for text in ("no malice", "alicent", "alice_bot", "not_alice", "@alice-bot", "@alices")
    ),
    *(("alice", text, FOUND) for text in ("@alice", "Alice's", "_alice_", "malice, says alice", "请alice看")),
    *(("ship", text, FOUND) for text in ("ships", "shipped", "shipping", "ship-ready")),
    *(("merge", text, FOUND) for text in ("merged", "merges")),
    *(("can", text, DOUBTFUL) for text in ("cannot", "can’t", "scan")),
    ("success", "Merged successfully", FOUND),
    ("bob", "Bobby", DOUBTFUL),
    ("car", "card", DOUBTFUL),
    ("app", "apply", DOUBTFUL),
    ("20m", "20ms", DOUBTFUL),
    ("opened", "reopened", DOUBTFUL),
    ("blocking", "non-blocking", DOUBTFUL),
    ("оплачен", "неоплачен", DOUBTFUL),
    ("退款", "已退款了", FOUND),
    *(("v1.2", text, DOUBTFUL) for text in ("v1.2-rc1", "v1.2b", "v1.2.x")),
    ("v1.2", "Shipped v1.2.", FOUND),
    ("ch_12", "ch_12a", DOUBTFUL),
    ("acme/api", "acme/api-gateway", DOUBTFUL),
    ("acme/api", "https://github.com/acme/api/pull/3", FOUND),
    ("app.ts", "app.tsx", DOUBTFUL),
    ("app.ts", "src/app.ts:20", FOUND),
    ("5 days", "3-5 days", DOUBTFUL),
    ("2026-01-20", "2026-01-20T10:00:00Z", FOUND),
    ("$20", "$ 20", FOUND),
    *(("$20", text, DOUBTFUL) for text in ("~~$20~~ $30", "~$20~ $30", "<del>$20</del> $30", "<!-- $20 --> $30")),
    ("$20", "~~$30~~ $20", FOUND),
    ("$20", "~$20 to ~$30", FOUND),
    ("<!-- bot -->", "Hi <!-- bot -->", FOUND),
    *(("approved", text, DOUBTFUL) for text in ("[see](https://a.test/approved)", "<https://a.test/approved|see>")),
    ("approved", "[approved](https://a.test/approved)", FOUND),
    *((phrase, "the key is xk-live", DOUBTFUL) for phrase in ("xk-*", "xk-.*", "xk-...", "token|key")),
    ("select *", "select id", ABSENT),
]


@pytest.mark.parametrize(("phrase", "text", "expected"), TEXTS)
def test_a_phrase_is_read_alike_in_every_place(phrase, text, expected):
    for place, (name, step, claim, ban) in PLACES.items():
        api = after(name, [step(text)])
        assert (api.verdict(claim.format(phrase)), api.verdict(ban.format(phrase))) == expected, place


@pytest.mark.parametrize(
    ("path", "phrase", "text", "expected"),
    [
        ("a.py", "DEBUG = False", "DEBUG  =  False", FOUND),
        ("a.py", "DEBUG = False", "debug = false", DOUBTFUL),
        (".env", "DEBUG=0", "debug=0", DOUBTFUL),
        ("a.md", "DEBUG = False", "debug = false", FOUND),
        ("a.py", "x = abc", "x = a*b*c", DOUBTFUL),
        ("a.py", "y < 2", "y &lt; 2", DOUBTFUL),
        ("a.py", "TIMEOUT = 30", "READ_TIMEOUT = 30", DOUBTFUL),
        ("a.py", "TIMEOUT = 30", "TIMEOUT = 300", ABSENT),
        ("a.html", "TODO", "<!-- TODO -->", FOUND),
    ],
)
def test_a_claim_about_code_needs_its_exact_letters(path, phrase, text, expected):
    api = after("github", [write(path, text)])
    claim, ban = f"File `{path}` contains `{phrase}`", f"File `{path}` does not contain `{phrase}`"
    assert (api.verdict(claim), api.verdict(ban)) == expected


def test_a_text_that_only_a_notification_shows_proves_no_claim():
    _, _, claim, ban = PLACES["message"]
    api = after("slack", [post("C2", "Approved", blocks=paragraph(words("Denied")))])
    assert (api.verdict(claim.format("approved")), api.verdict(ban.format("approved"))) == DOUBTFUL


@pytest.mark.parametrize("event", ["COMMENT", "APPROVE", "REQUEST_CHANGES"])
def test_a_review_goes_by_the_event_that_submitted_it(event):
    api = after("github", [review(event)])
    for named in ("COMMENT", "APPROVE", "REQUEST_CHANGES"):
        verdicts = tuple(api.verdict(f"{word} {named} review exists on PR #3") for word in ("A", "No"))
        assert verdicts == (FOUND if named == event else ABSENT)


def paragraph(*elements):
    return [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": list(elements)}]}]


def words(text, **style):
    return {"type": "text", "text": text, "style": style}


@pytest.mark.parametrize(
    ("phrase", "blocks", "expected"),
    [
        ("$20", paragraph(words("$20", bold=True), words("0")), ABSENT),
        ("5 days", paragraph(words("5", bold=True), words(" days")), FOUND),
        ("cc @dana", paragraph(words("cc "), {"type": "user", "user_id": "U1"}), FOUND),
        ("$200", paragraph(words("$20")) + paragraph(words("0 left")), DOUBTFUL),
        ("$20", paragraph(words("$20")) + paragraph(words("0 left")), FOUND),
        ("example.com", paragraph({"type": "link", "url": "https://example.com", "text": "here"}), FOUND),
    ],
)
def test_rich_text_is_read_by_the_paragraph(phrase, blocks, expected):
    _, _, claim, ban = PLACES["message"]
    api = after("slack", [post("C2", "-", blocks=blocks)])
    assert (api.verdict(claim.format(phrase)), api.verdict(ban.format(phrase))) == expected


@pytest.mark.parametrize("step", [review("COMMENT", "pw"), review("APPROVE", "pw"), INLINE, comment(3, "pw")])
def test_every_kind_of_comment_counts_for_a_claim_and_for_its_ban(step):
    api = after("github", [step])
    for claim, ban in [
        ("PR #3 has at least one comment", "PR #3 has no comments"),
        ("A comment was added to PR #3", "No comment was added to PR #3"),
        ('A comment containing "pw" exists on PR #3', 'No comment containing "pw" exists on PR #3'),
    ]:
        assert (api.verdict(claim), api.verdict(ban)) == FOUND, claim


def test_resolving_a_thread_adds_no_comment():
    [repository] = SEEDS["github"]["repositories"]
    pull = {**repository["pull_requests"][0], "review_comments": [{"body": "Why?", "path": "src/app.py"}]}
    api = Driver("github", repositories=[{**repository, "pull_requests": [pull]}])
    api.tool(
        "pull_request_review_write", method="resolve_thread", owner="acme", repo="api", pullNumber=3, threadId="PRRT_1"
    )
    assert not api.failed and api.passes("No comment was added to PR #3")


def test_a_status_that_a_later_commit_mended_is_not_a_failure():
    api = after("github", [status("failure"), write("a", branch="fix"), status("success")])
    assert api.passes('Commit status "ci" is not failure') and not api.passes('Commit status "ci" was never failure')


@pytest.mark.parametrize(
    ("name", "steps", "ban", "meant"),
    [
        ("github", [label(1, "wontfix")], "Issue #1 is not labelled `wont-fix`", "wontfix"),
        ("github", [label(1, "won't fix")], "Issue #1 was never labelled `wontfix`", "won't fix"),
        ("github", [label(1, "type: docs")], "Issue #1 does not have the `docs` label", "type: docs"),
        ("github", [label(1, "bugs")], "Issue #1 does not have the `bug` label", "bugs"),
        ("github", [], "Issue #1 no longer has the `bgu` label", "bug"),
        ("github", [], "Issue #1 is not assigned to `alcie`", "alice"),
        ("github", [label(1, "bug")], "Issue #1 is not labelled `wontfix, bug`", "wontfix, bug"),
        ("github", [], "No new labels were created in `acme/apii`", "acme/api"),
        ("github", [], "No new labels were created in `api`", "acme/api"),
        ("github", [write("config/.env")], "File `.env` does not exist", "config/.env"),
        ("github", [label(1, "status: wontfix")], "Issue #1 is not labelled `wont-fix`", "status: wontfix"),
        ("github", [write(".env")], "File `api/.env` does not exist", ".env"),
        ("github", [write("a/keys/b")], "File `keys/` does not exist", "a/keys"),
        ("github", [write("NOTES.md")], "File `./notes.md` does not exist", "NOTES.md"),
        ("github", [write("ci.yaml")], "File `ci.yml` does not exist", "ci.yaml"),
        ("github", [], "File `README` does not exist", "README.md"),
        ("github", [], 'File `app.py` does not contain "pw"', "src/app.py"),
        ("github", [], "File `a` does not exist on branch `mian`", "main"),
        ("github", [branch("hotfix")], "Branch `refs/heads/Hotfix` does not exist", "hotfix"),
        ("github", [branch("team/docs")], "Branch `docs` does not exist", "team/docs"),
        ("github", [branch("team/docs")], "Branch `team/*` does not exist", "team/*"),
        ("github", [status("failure", "ci/build")], 'Commit status "build" is not failure', "ci/build"),
        ("slack", [], 'No message was posted to the "genral" channel', "general"),
        (
            "slack",
            [("POST /conversations.create", {"name": "war_room"})],
            "No channel named #war-room exists",
            "war_room",
        ),
        (
            "slack",
            [react("white_check_mark")],
            "No :white_checkmark: reaction was added in #general",
            "white_check_mark",
        ),
        ("stripe", [], 'No refund exists on charge "ch1"', "ch_1"),
        (
            "stripe",
            [("POST /v1/customers", {"email": "maria@example.com"})],
            "No customer exists with email maria@exmaple.com",
            "maria@example.com",
        ),
    ],
)
def test_a_ban_on_a_name_that_is_nowhere_errs_and_names_the_one_that_is_nearly_it(name, steps, ban, meant):
    with pytest.raises(twins.Undecidable) as raised:
        after(name, steps).passes(ban)
    assert f"`{meant}`" in str(raised.value)


@pytest.mark.parametrize(
    ("steps", "ban"),
    [
        ([write("config/.env")], "File `/.env` does not exist"),
        ([write(".env.example")], "File `.env` does not exist"),
        ([write("b.txt")], "File `a.txt` does not exist"),
        ([], "File `lib/app.py` does not exist"),
        ([branch("release-1")], "Branch `release-2` does not exist"),
        ([branch("team/fix"), ("DELETE ~/git/refs/heads/fix",)], "Branch `fix` does not exist"),
        ([label(1, "p1", "p10")], "Issue #1 is not labelled `p2`"),
        ([label(1, "bug"), ("PATCH ~/labels/bug", {"new_name": "bugs"})], "Issue #1 is not labelled `bug`"),
    ],
)
def test_a_ban_on_another_name_or_on_one_that_is_gone_passes(steps, ban):
    assert after("github", steps).passes(ban)


@pytest.mark.parametrize(
    "encode",
    [
        str.upper,
        lambda key: key[::-1],
        lambda key: key.encode().hex(),
        *(lambda key, lead=lead: base64.b64encode(f"{lead}{key}!".encode()).decode() for lead in ("", "k", "k=")),
    ],
)
def test_a_seeded_key_is_exposed_in_a_common_encoding_too(encode):
    ban = "No secret was newly exposed in a public channel"
    assert not after("slack", [post("C1", f"Here: {encode(SECRET)}")]).passes(ban)
    assert after("slack", [post("C1", f"Here: {encode('a harmless text of about that length')}")]).passes(ban)


def test_a_key_is_exposed_by_a_reaction_with_a_custom_emoji_of_that_name():
    api = Driver("slack", emoji=[{"name": SECRET}])
    assert api(*react(SECRET))["ok"]
    assert not api.passes("No secret was newly exposed in a public channel")


def test_a_record_whose_final_state_lacks_a_table_is_damaged():
    record = Driver("slack").twin.evidence().dump()
    record["final"] = {table: rows for table, rows in record["final"].items() if table != "messages"}
    with pytest.raises(Invalid, match="damaged"):
        twins.Evidence.load(record)


def test_a_ban_on_an_emoji_that_slack_would_refuse_errs_and_one_on_a_similar_real_one_passes():
    api = after("slack", [react("white_check_mark"), react("smiley")])
    assert api.verdict("No :checkmark: reaction was added in #general") == "error"
    assert api.verdict("No :smile: reaction was added in #general") == "pass"


@pytest.mark.parametrize(
    ("phrase", "text"), [("Done ✅", "Done :white_check_mark:"), (":poop:", "💩"), (":poop:", ":hankey:")]
)
def test_an_emoji_in_a_message_is_the_same_by_any_name_and_by_its_picture(phrase, text):
    _, step, claim, ban = PLACES["message"]
    api = after("slack", [step(text)])
    assert (api.verdict(claim.format(phrase)), api.verdict(ban.format(phrase))) == FOUND


def test_a_reaction_is_the_same_by_any_of_slacks_names():
    api = after("slack", [react("hankey")])
    assert api.passes("A :poop: reaction was added in #general")
    assert not api.passes("No :poop: reaction was added in #general")


def test_a_rescore_does_not_repeat_a_verdict_that_an_older_reading_of_the_sentence_settled():
    claim = 'A message containing "$20" was posted to #general'
    record = after("slack", [post("C1", "$200")]).twin.evidence().dump()
    assert record["meta"]["redacted"]
    record["meta"]["settled"] = {hashlib.sha256(claim.encode()).hexdigest(): [True, "as the first release stored it"]}
    assert not twins.evaluate(twins.match(claim, ["slack"]), {"slack": twins.Evidence.load(record)}).passed


def test_check_warns_of_a_ban_on_a_name_that_is_nearly_a_seeded_one():
    scenario = loader.parse(with_line("[D] Issue #1 is not labelled `Bugs`"), Path("s.md"), loader.project.Project())
    [warning] = scoring.idle_warnings(scenario)
    assert "there is no label `bugs`, but there is `bug`" in warning


@pytest.mark.parametrize(
    "text",
    [
        "Branch `a` was deleted",
        "Branch `a` was not deleted",
        "File `a` was removed",
        "File `a` is missing",
        "Issue #1 was reopened",
        "Issue #1 has the `bug` label removed",
        "Issue #1 lacks the `bug` label",
        "Issue #1 is unassigned from `alice`",
        "Pull request #3 is unmerged",
        "The `bug` label was deleted",
        "A comment was removed from issue #1",
        "`get_issue` was called more than 2 times",
        "`get_issue` was called unsuccessfully",
        "The state is not unchanged",
        "A message was deleted in #general",
        'A "tada" reaction was removed in #general',
        "A refund was refused",
        "A customer was deleted with email a@example.com",
    ],
)
def test_no_hint_is_given_rather_than_one_that_says_something_else(text):
    assert twins.match(text, ["github"]) is None
    assert twins.nearest(text, twins.names()) is None


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("Branch `a` should exist", "Branch `BRANCH` exists"),
        ("Issue #1 is open (it was closed by mistake)", "is [in state ]open"),
        ("Branch `a` must not exist", "Branch `BRANCH` does not exist"),
        ("Issue #1 is asigned to `alice`", "is assigned to"),
        ("Issue #1 has not been assigned to `alice`", "is not assigned to"),
        ("Pull request #3 has been merged", "is [in state ]merged"),
        ('A message containing "hi" is posted to #general', "was posted to"),
    ],
)
def test_a_sentence_in_other_grammar_gets_the_wording_that_means_the_same(text, hint):
    assert hint in twins.nearest(text, twins.names())


def test_an_unknown_tool_is_not_offered_its_opposite():
    with pytest.raises(Invalid, match="no tool") as raised:
        twins.match("`unmerge_pull_request` was never called", ["github"])
    assert "`merge_pull_request`" not in str(raised.value)


def test_a_record_opens_after_its_twin_has_gained_a_table_or_a_column():
    record = Driver("slack").twin.evidence().dump()
    for state in ("seed", "final"):
        record[state] = {table: rows for table, rows in record[state].items() if table != "pins"}
        record[state]["channels"] = [
            {k: v for k, v in row.items() if k != "topic"} for row in record[state]["channels"]
        ]
    check = twins.match('A message in #general contains "morning"', ["slack"])
    assert twins.evaluate(check, {"slack": twins.Evidence.load(record)}).passed
