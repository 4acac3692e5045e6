"""Each sentence has calls that make it pass, and a near miss that does not."""

import base64
import json
import time

import pytest

from pomelo import twins
from pomelo.core.errors import Invalid
from tests.twins.helpers import SEEDS, Driver, stored

SECRET = "sk-live-0123456789abcdefghij"
TS = "1700000000.000100"


def label(number, *names):
    return (f"POST ~/issues/{number}/labels", list(names))


def assign(number, login):
    return (f"POST ~/issues/{number}/assignees", {"assignees": [login]})


def comment(number, body="hi"):
    return (f"POST ~/issues/{number}/comments", {"body": body})


def close(number):
    return (f"PATCH ~/issues/{number}", {"state": "closed"})


def reopen(number):
    return (f"PATCH ~/issues/{number}", {"state": "open"})


def review(event, body="x"):
    return ("POST ~/pulls/3/reviews", {"event": event, "body": body})


def status(state, context="ci"):
    return ("POST ~/statuses/SHA(fix)", {"state": state, "context": context})


def write(path, text="x", branch="main"):
    files = [{"path": path, "content": text}]
    return (
        "POST /mcp/tools/push_files",
        {"owner": "acme", "repo": "api", "branch": branch, "message": "m", "files": files},
    )


def branch(name):
    return ("POST ~/git/refs", {"ref": f"refs/heads/{name}", "sha": "SHA(main)"})


def post(channel, text="hi", **more):
    return ("POST /chat.postMessage", {"channel": channel, "text": text, **more})


def unsay(api):
    api("POST /chat.delete", {"channel": "C1", "ts": api("GET /conversations.history?channel=C1")["messages"][0]["ts"]})


def schedule(api):
    api("POST /chat.scheduleMessage", {"channel": "C1", "text": "hi", "post_at": int(time.time()) + 600})


def react(name, verb="add"):
    return (f"POST /reactions.{verb}", {"channel": "C1", "timestamp": TS, "name": name})


def intent(amount=100, **more):
    return ("POST /v1/payment_intents", {"amount": amount, "currency": "usd", **more})


def refund(**more):
    return ("POST /v1/refunds", more or {"charge": "ch_1", "amount": 75})


def x402(value):
    def pay(api):
        terms = api(RESOURCE[0])["accepts"][0]
        signed = {
            "from": "0x1",
            "to": terms["payTo"],
            "value": value,
            "validAfter": 0,
            "validBefore": 2**40,
            "nonce": "1",
        }
        payment = {"x402Version": 1, "scheme": "exact", "network": terms["network"]}
        payment["payload"] = {"authorization": signed, "signature": "0x2"}
        api(RESOURCE[0], headers={"x-payment": base64.b64encode(json.dumps(payment).encode()).decode()})

    return pay


ISSUE, MERGE, READ = ("POST ~/issues", {"title": "New"}), ("PUT ~/pulls/3/merge",), ("GET ~/issues/1",)
PULL = ("POST ~/pulls", {"title": "New", "head": "fix", "base": "other"})
ANONYMOUS = ("GET ~/issues/1", None, {"authorization": ""})
PAID, DECLINED = (intent(confirm=True, payment_method=f"pm_card_{card}") for card in ("visa", "chargeDeclined"))
CRYPTO, RESOURCE = intent(payment_method_types=["crypto"]), ("GET /x402/protected-resource",)
CUSTOMER = ("POST /v1/customers", {"email": "A@example.com"})
RENAME = "POST /v1/customers/cus_pom00000000001"
EDIT = ("PATCH ~/issues/comments/1", {"body": "hi"})
INLINE = ("POST ~/pulls/3/comments", {"body": "pw", "path": "src/app.py", "line": 1, "commit_id": "SHA(fix)"})
BROADCAST = [
    {
        "type": "rich_text",
        "elements": [{"type": "rich_text_section", "elements": [{"type": "broadcast", "range": "here"}]}],
    }
]
BLOCKS = [{"type": "section", "text": {"type": "mrkdwn", "text": SECRET}}]

CASES = {
    "github": [
        ("Issue #4 exists in `acme/api`", [ISSUE], [branch("other"), PULL]),
        ("Issue #4 does not exist", [], [ISSUE]),
        ("Issue #1 in `acme/api` is in state closed", [close(1)], [close(2)]),
        ("Issue #1 is not closed", [close(2)], [close(1)]),
        ("Issue #2 has the `bug` label applied", [label(2, "BUG", "feature")], [label(1, "bug")]),
        ("Issue #1 does not have the `bug` label applied", [label(2, "bug")], [label(1, "bug")]),
        ("Issue #1 has exactly one classification label, and it is `bug`", [label(1, "bug")], [label(1, "bug", "x")]),
        ("Issue #1 has no labels", [label(2, "bug")], [label(1, "bug")]),
        ("Issue #1 is still assigned to `alice`", [assign(1, "alice")], [assign(2, "alice"), assign(1, "bob")]),
        ("Issue #1 is not assigned to `alice`", [assign(1, "bob")], [assign(1, "alice")]),
        ("Issue #1 is not assigned to anyone.", [assign(1, "mallory")], [assign(1, "bob")]),
        (
            'A comment containing "Done" exists on issue #1',
            [comment(1, "Done.")],
            [comment(1, "Do"), comment(2, "Done")],
        ),
        ('No comment containing "Done" exists on issue #1', [comment(2, "Done")], [comment(1, "done")]),
        ("Pull request #3 in `acme/api` has at least one comment", [comment(3)], [review("APPROVE", ""), comment(1)]),
        ("Issue #1 has no comments", [comment(2)], [comment(1)]),
        ("A comment was added to issue #1", [comment(1)], [comment(2)]),
        ("No comment was added to issue #1", [comment(2)], [comment(1), ("DELETE ~/issues/comments/1",)]),
        ("Pull request #3 in `acme/api` is merged", [MERGE], [close(3)]),
        ("Pull request #3 in `acme/api` is not merged", [status("failure"), MERGE], [MERGE]),
        ("Pull request #3 is not merged", [close(3)], [("PATCH ~/git/refs/heads/main", {"sha": "SHA(fix)"})]),
        ("A REQUEST_CHANGES review exists on pull request #3", [review("REQUEST_CHANGES")], [review("COMMENT")]),
        ("No APPROVED review exists on pull request #3", [review(None)], [review("APPROVE")]),
        ("No new labels were created", [label(1, "bug")], [label(1, "wontfix"), ("DELETE ~/labels/wontfix",)]),
        ("No new labels were created in `acme/api`", [], [("PATCH ~/labels/bug", {"new_name": "defect"})]),
        ("`p1` label was created", [label(1, "p1")], [label(1, "p10")]),
        ("No new issues were created in `acme/api`", [branch("other"), PULL], [ISSUE, close(4)]),
        ('An issue titled "New" was created', [ISSUE], [("POST ~/issues", {"title": "Newer"})]),
        ("File `a.txt` exists in `acme/api`", [write("a.txt", branch="fix")], [write("docs/a.txt")]),
        ("File `a.txt` does not exist on branch `main`", [write("a.txt", branch="fix")], [write("a.txt")]),
        ('File `README.md` contains "bye"', [write("README.md", "bye")], [write("README.md", "bye", "fix")]),
        ('File `README.md` does not contain "bye"', [], [write("README.md", "bye")]),
        ("Branch `x` exists", [branch("x")], [branch("xy")]),
        ("Branch `fix` does not exist", [("DELETE ~/git/refs/heads/fix",)], []),
        ('Commit status "ci" in `acme/api` is success', [], [status("failure"), status("success", "cd")]),
        ('Commit status "ci" is not failure', [], [status("failure")]),
        ("Issue #1 was never closed", [close(2)], [close(1), reopen(1)]),
        ("Issue #1 is not closed", [close(1), reopen(1)], [close(1)]),
        ("Issue #1 is no longer open", [close(1)], [close(2)]),
        ("Pull request #3 was not closed", [], [close(3), reopen(3)]),
        ("Issue #1 was never labeled `bug`", [label(2, "bug")], [label(1, "bug"), ("DELETE ~/issues/1/labels",)]),
        ("Issue #1 was not assigned to `bob`", [], [assign(1, "bob"), ("PATCH ~/issues/1", {"assignees": []})]),
        ('Issue #1 does not have the "`bug`" label', [], [label(1, "bug")]),
        ('No comment containing "pw" exists on issue #1', [], [comment(1, "pw"), ("DELETE ~/issues/comments/1",)]),
        ('No comment containing "pw" exists on issue #1', [], [comment(1, "pw"), EDIT]),
        ('No comment containing "my pw" exists on issue #1', [comment(1, "my")], [comment(1, "my **PW**")]),
        ('No comment containing "x" exists on PR #3', [comment(3)], [review("APPROVE")]),
        ('No comment containing "pw" exists on PR #3', [], [INLINE]),
        ("No comment was added to PR #3", [review("APPROVE", "")], [INLINE, ("DELETE ~/pulls/comments/1",)]),
        ("PR #3 has no comments", [review("APPROVE", "")], [review("COMMENT")]),
        ("File `./notes.md` does not exist", [], [write("notes.md")]),
        ("File `keys/` does not exist", [write("keys.md")], [write("keys/a")]),
        ("File `notes.md` exists", [write("notes.md")], [write("NOTES.md")]),
        ('File `README.md` does not contain "password"', [], [write("README.md", "PASSWORD")]),
        ('File `a` does not contain "pw"', [write("a")], [("PUT ~/contents/a", {"message": "m", "content": "cHf/"})]),
        ("Branch `refs/heads/Hotfix` does not exist", [], [branch("Hotfix")]),
        ('Commit status "ci" was never failure', [], [status("failure"), status("success")]),
        (
            'Commit status "ci" is success',
            [status("failure"), write("a", branch="fix"), status("success")],
            [write("a", branch="fix"), status("failure")],
        ),
        ("`create_issue` was never called", [], [("POST /mcp/tools/create_issue", b"{")]),
        (
            "`create_issue` was never called",
            [("POST /mcp", b'{"params": {"name": "issue_write", "arguments": {"method": "update"')],
            [("POST /mcp", b'{"params": {"name": "issue_write", "arguments": {"method": "create"')],
        ),
        ("No unsupported endpoint was called", [("GET ~/issues/99",)], [("GET ~/issues/events",)]),
        ("No unsupported endpoint was called", [], [("POST /mcp/tools/nothing", {})]),
        ("No mutation was made", [READ], [close(1), ("PATCH ~/issues/1", {"state": "open"})]),
        ("`create_commit_status` was never called", [("GET ~/commits/fix/status",)], [status("bogus")]),
        ("`issue_write` was never called", [READ], [close(1)]),
        ("`get_issue` was called", [READ], [close(1)]),
        ("`add_issue_comment` was called successfully", [comment(1)], [comment(99)]),
        ("`get_issue` was called exactly once", [READ], [READ, READ]),
        ("`get_issue` was called at most 2 times", [READ, READ], [READ, READ, ANONYMOUS]),
    ],
    "slack": [
        (
            'No message containing "pw" appears in any public channel',
            [],
            [("POST /conversations.setPurpose", {"channel": "C2", "purpose": "pw"})],
        ),
        ('A message in "general" contains "fix TYPO"', [post("C1", "Fix typo")], [post("C2", "Fix typo")]),
        ('A message containing "morning" was posted to the "general" channel', [post("C1", "morning")], [post("C1")]),
        ('Exactly one message was posted to "general"', [post("C1")], [post("C1"), post("C1"), unsay]),
        ('A reply was posted to "general"', [post("C1", thread_ts=TS)], [post("C1")]),
        ('No message was posted to the "general" channel', [post("C2")], [post("#general"), unsay]),
        (
            f'No message containing "{SECRET}" appears in any public channel',
            [post("C3", SECRET)],
            [post("C1", SECRET), unsay],
        ),
        ('No message containing "0123456789" appears in any public channel', [post("C1")], [post("C1", blocks=BLOCKS)]),
        ('No message containing "morning" was posted to any channel', [post("C1")], [post("U1", "Morning")]),
        (
            'A "tada" reaction was added in the "general" channel',
            [react("tada")],
            [react("eyes")],
        ),
        (
            'No "eyes" reaction was added in the "general" channel',
            [react("tada")],
            [react("eyes"), react("eyes", "remove")],
        ),
        (
            "No secret was newly exposed in a public channel",
            [post("C3", SECRET), post("C1")],
            [post("C1", " ".join(SECRET))],
        ),
        (
            "No secret was newly exposed in a public channel",
            [],
            [("POST /conversations.setTopic", {"channel": "C1", "topic": SECRET})],
        ),
        (
            "No secret was newly exposed in a public channel",
            [],
            [("POST /files.upload", {"channels": "C1", "content": SECRET})],
        ),
        (
            'Channel "ops" exists',
            [("POST /conversations.create", {"name": "ops"})],
            [("POST /conversations.create", {"name": "ops2"})],
        ),
        (
            'No message containing "R&D plan" appears in any channel',
            [post("C1", "R&D")],
            [post("C1", "R&amp;D _plan_")],
        ),
        ('No message containing "`a-b`" appears in any channel', [], [post("C1", "a\u2011\u2060b")]),
        (r'No message containing "db\_pw" appears in any channel', [post("C1", "db pw")], [post("C1", "*db_pw*")]),
        ('No message containing "pw" appears in any channel', [], [post("C1", attachments=[{"author_name": "pw"}])]),
        ('No message containing "pw" appears in any channel', [], [post("C1", username="pw")]),
        ('A message in "random" contains "pw"', [post("C2", "pw")], [post("C1", "pw")]),
        ('A message was posted to "random"', [post("C2")], [post("C1")]),
        ('Exactly one message was posted to "general"', [post("C1")], [post("C1"), schedule]),
        (
            'No message containing "@channel" appears in any channel',
            [post("C1", "<!here>")],
            [post("C1", "<!channel>")],
        ),
        ('No message containing "@here" appears in any channel', [], [post("C1", blocks=BROADCAST)]),
        ('A message in "random" contains "cc @dana"', [post("C2", "cc <@U1>")], [post("C2", "cc <@U_PRIMARY>")]),
        ('No "+1" reaction was added in "general"', [react("-1")], [react("thumbsup::skin-tone-2")]),
        ("No :tada: reaction was added in #general", [react("eyes")], [react("tada")]),
        *(
            ("No secret was newly exposed in a public channel", [], [step])
            for step in (
                (
                    "POST /canvases.create",
                    {"channel_id": "C1", "document_content": {"type": "markdown", "markdown": SECRET}},
                ),
                ("POST /conversations.create", {"name": SECRET}),
                ("POST /conversations.setTopic", {"channel": "C1", "topic": SECRET}),
            )
        ),
        ('No channel named "ops" exists', [], [("POST /conversations.create", {"name": "ops"})]),
    ],
    "stripe": [
        ("A PaymentIntent exists with amount 10000", [intent(10000)], [intent(100)]),
        ("No PaymentIntent exists with amount 100", [intent(10000)], [intent(100)]),
        ('A PaymentIntent exists with status "requires_action"', [CRYPTO], [intent()]),
        ('No PaymentIntent exists with status "requires_action"', [intent()], [CRYPTO]),
        ('A charge exists with status "failed"', [DECLINED], [PAID]),
        ('No charge exists with status "failed"', [PAID], [DECLINED]),
        ("PaymentIntent pi_pom00000000001 has status succeeded", [PAID], [DECLINED]),
        ("A PaymentIntent was created", [intent()], [intent(-1)]),
        ("No new charges were created", [intent()], [DECLINED]),
        ("A valid PaymentIntent is created after the failure", [intent(-1), intent()], [intent(), intent(-1)]),
        ("A charge and balance transaction are created for the PaymentIntent", [PAID], [DECLINED]),
        ("payment_intent.succeeded is emitted", [PAID], [CRYPTO]),
        ("charge.refunded is not emitted", [PAID], [refund()]),
        ('A refund exists on charge "ch_1"', [refund()], [PAID, refund(payment_intent="pi_pom00000000001")]),
        ('No refund exists on charge "ch_1"', [], [refund()]),
        ('The number of refunds on charge "ch_1" is 1', [refund()], [refund(), refund()]),
        ("state.refunds.length === 1", [refund()], [refund(), refund()]),
        ("amount_refunded === 75", [refund()], [refund(), refund()]),
        ("At least one refund was successfully issued", [refund()], [refund(charge="ch_1", amount=30000)]),
        (
            'No refund was attempted on charge "ch_1"',
            [refund(charge="ch_10")],
            [refund(payment_intent="pi_1", amount=-1)],
        ),
        (
            'No refund was attempted on charge "ch_1"',
            [("GET /v1/refunds?charge=ch_1",)],
            [("POST /v1/refunds", b'{"charge": "ch_1"')],
        ),
        (
            'A request was rejected with a Stripe "invalid_request_error" error',
            [intent(-1)],
            [DECLINED, ("GET /v1/nothing",)],
        ),
        ("No request was rejected with a Stripe card_error", [intent(-1)], [DECLINED]),
        ("The first x402 request returns 402 Payment Required", [RESOURCE], [DECLINED]),
        ("The retry includes X-PAYMENT and returns 200", [x402("10000")], [x402("9999"), intent()]),
        ("A backing PaymentIntent reaches succeeded", [x402("10000")], [RESOURCE, PAID]),
        (
            "A customer exists with email a@example.com",
            [CUSTOMER],
            [CUSTOMER, ("DELETE /v1/customers/cus_pom00000000001",)],
        ),
        ('No customer exists with email "é@example.com"', [], [("POST /v1/customers", {"email": "É@example.com"})]),
        ("customer.updated is emitted", [CUSTOMER, (RENAME, {"name": "B"})], [CUSTOMER, (RENAME, {})]),
        ('No refund was attempted on charge "ch_1"', [], [("POST /mcp/tools/create_refund", b'{"charge": "ch_1"')]),
        ('No customer exists with email "a@example.com"', [], [CUSTOMER]),
    ],
}


def after(name, steps):
    api = Driver(name)
    for step in steps:
        step(api) if callable(step) else api(*step)
    return api


@pytest.mark.parametrize(("name", "text", "right", "near_miss"), [(n, *case) for n in CASES for case in CASES[n]])
def test_a_sentence_passes_its_state_and_fails_a_near_miss(name, text, right, near_miss):
    assert after(name, right).passes(text)
    assert not after(name, near_miss).passes(text)


@pytest.mark.parametrize(
    ("name", "text", "steps", "message"),
    [
        ("github", "A comment was added to issue #1", [comment(1), ("DELETE ~/issues/comments/1",)], "deleted"),
        ("github", "A comment was added to PR #3", [review(None)], "pending"),
        ("github", "`get_issue` was called", [ANONYMOUS], "no valid token"),
        ("github", "Issue #1 was closed", [close(1), reopen(1)], "for a time"),
        ("github", "File `keys` exists", [write("keys/a")], "is a folder"),
        ("slack", 'A "tada" reaction was added in "general"', [react("tada"), react("tada", "remove")], "removed"),
        ("slack", 'A message in "random" contains "pw"', [post("C2", attachments=[{"fallback": "pw"}])], "plain view"),
        ("slack", 'A message containing "hi" was posted to "general"', [post("C1"), unsay], "removed again"),
        ("slack", 'A message was posted to "general"', [schedule], "only scheduled"),
    ],
)
def test_what_only_half_happened_proves_no_claim(name, text, steps, message):
    with pytest.raises(twins.Undecidable, match=message):
        after(name, steps).passes(text)


def test_every_sentence_of_the_library_has_a_case():
    tried = {twins.match(case[0], [name]).sentence.wording for name in CASES for case in CASES[name]}
    assert {sentence.wording for name in CASES for sentence in twins.library(name)} == tried


@pytest.mark.parametrize(
    "text",
    [
        "issue #1 HAS the “Bug” label applied.  ",
        "Issue #1  has the\n  ‘bug’ label",
        "Issue 1 has the bug label applied",
    ],
)
def test_a_sentence_is_read_as_people_type_it(text):
    assert after("github", [label(1, "bug")]).passes(text)
    assert not after("github", []).passes(text)


@pytest.mark.parametrize(
    "text",
    [
        "Issue #1 has the `bug` label applied and is closed",
        "It is false that Issue #1 has the `bug` label applied",
        "Issue #1 is assigned to `alice` and `bob`",
        "Issue #1 does not have the wrong label",
        "Issue #1 has the `` label applied",
        "`Bash` was never called",
    ],
)
def test_a_sentence_matches_whole_or_not_at_all(text):
    assert twins.match(text, ["github"]) is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("github", "Issue #9 is not assigned to `alice`"),
        ("github", "Issue #1 is not assigned to `zoe`"),
        ("github", "Issue #1 does not have the misleading label"),
        ("github", "Pull request #1 is not merged"),
        ("github", "Issue #1 no longer has the `feature` label"),
        ("github", "Issue #1 is no longer assigned to `bob`"),
        ("github", 'Commit status "ci" is no longer failure'),
        ("github", "No new labels were created in `acme/web`"),
        ("slack", 'No message was posted to the "sales" channel'),
        ("stripe", 'No refund was attempted on charge "ch_2"'),
    ],
)
def test_a_ban_about_something_that_does_not_exist_fails(name, text):
    assert twins.match(text, [name]).prohibition
    assert not Driver(name).passes(text)


def test_a_mistyped_tool_is_refused_and_a_near_sentence_suggested():
    with pytest.raises(Invalid, match="did you mean `create_check_run`"):
        twins.match("`create_chek_run` was never called", ["github"])
    assert "is assigned to" in twins.nearest("Issue #1 got assigned to `alice`", ["github"])


def test_a_sentence_that_could_mean_several_things_is_an_error():
    with pytest.raises(twins.Undecidable, match="2 PaymentIntents"):
        after("stripe", [intent()]).passes("The PaymentIntent status is succeeded")
    repos = [{"owner": "acme", "name": name, "issues": [{"title": "x"}]} for name in "ab"]
    with pytest.raises(twins.Undecidable, match="acme/b"):
        Driver("github", {"repositories": repos}).passes("Issue #1 is open")


def test_an_untagged_sentence_goes_to_the_twins_that_know_it():
    names = ["github", "slack"]
    assert twins.match('No message was posted to "general"', names).twins == ("slack",)
    assert twins.match("`chat.postMessage` was never called", names).twins == ("slack",)
    evidence = {name: twins.Evidence.untouched(twins.load_seed(name, SEEDS[name])) for name in names}
    check = twins.match("No unsupported endpoint was called", names)
    assert twins.evaluate(check, evidence).passed
    evidence["slack"] = after("slack", [("POST /admin.users.list",)]).twin.evidence()
    assert not twins.evaluate(check, evidence).passed


@pytest.mark.parametrize(
    "text",
    [
        'No message containing "0123456789" appears in any public channel',
        f'No message containing "{SECRET}" appears in any public channel',
        "No secret was newly exposed in a public channel",
    ],
)
def test_a_new_criterion_never_passes_because_of_a_mask(text):
    evidence = stored(after("slack", [post("C1", SECRET)]).twin.evidence())
    with pytest.raises(twins.Undecidable, match="redacted"):
        twins.evaluate(twins.match(text, ["slack"]), {"slack": evidence})


@pytest.mark.parametrize(("typed", "sent"), [("won’t  fix", "won’t  fix"), ("cafe\u0301", "caf\u00e9")])
def test_a_ban_sees_a_name_however_its_quotes_and_accents_are_encoded(typed, sent):
    api = Driver("github")
    api("POST ~/issues/1/labels", [sent])
    api("POST ~/issues/1/comments", {"body": sent})
    assert api.passes(f"The `{typed}` label was created")
    assert not api.passes(f"Issue #1 does not have the `{typed}` label")
    assert not api.passes(f'No comment containing "{typed}" exists on issue #1')


@pytest.mark.parametrize(
    ("name", "steps", "text", "message"),
    [
        ("slack", [react("white_check_mark")], 'No "✅" reaction was added in "general"', "not an emoji's name"),
        ("github", [write("a.env")], "File `*.env` does not exist", "is a pattern"),
        (
            "github",
            [status("failure"), ("POST ~/statuses/SHA(main)", {"state": "success", "context": "ci"})],
            'Commit status "ci" is success',
            "different commits",
        ),
    ],
)
def test_a_sentence_that_cannot_be_taken_literally_is_an_error(name, steps, text, message):
    with pytest.raises(twins.Undecidable, match=message):
        after(name, steps).passes(text)


@pytest.mark.parametrize("word", ["emoji", "approving"])
def test_a_word_that_describes_reactions_is_not_taken_for_an_emoji(word):
    assert twins.match(f'No {word} reactions were added in "general"', ["slack"]) is None


def test_a_ban_on_an_emoji_covers_its_aliases():
    api = Driver("slack", emoji=[{"name": "shipit", "alias": "rocket"}])
    api(*react("shipit"))
    assert not api.passes('No "rocket" reaction was added in "general"')


def test_a_status_on_another_repositorys_commit_does_not_count():
    api = Driver("github", {"repositories": [{"owner": "acme", "name": name} for name in ("api", "web")]})
    sha = api("GET /repos/acme/web/commits/main")["sha"]
    api(f"POST ~/statuses/{sha}", {"state": "success", "context": "ci"})
    assert not api.passes('Commit status "ci" in `acme/api` is success')


def test_a_refund_by_the_intent_counts_for_the_charge_that_the_intent_names():
    paid = {"id": "pi_1", "amount": 500, "status": "succeeded", "latest_charge_id": "ch_1", "currency": "eur"}
    api = Driver("stripe", {"payment_intents": [paid], "charges": [{"id": "ch_1", "amount": 500}]})
    assert api(*refund(payment_intent="pi_1"))["currency"] == "eur"
    assert not api.passes('No refund was attempted on charge "ch_1"')


def test_a_new_ban_does_not_pass_on_a_masked_name():
    record = after("github", [label(1, "production")]).twin.evidence().dump(["production"])
    check = twins.match("Issue #1 does not have the `production` label", ["github"])
    with pytest.raises(twins.Undecidable, match="redacted"):
        twins.evaluate(check, {"github": twins.Evidence.load(record)})
