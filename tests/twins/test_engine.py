import gc
import json
import socket
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from pomelo import twins
from pomelo.core import documents
from pomelo.core.errors import Invalid
from pomelo.twins.engine import tape
from tests.twins.helpers import REPO, SEEDS, Driver


def repository(**fields):
    return {"repositories": [{"owner": "acme", "name": "api", **fields}]}


@pytest.mark.parametrize(
    ("name", "seed", "message"),
    [
        ("gmail", None, "no `gmail` twin"),
        ("githb", None, "did you mean `github`"),
        ("github", [], "must be a JSON object"),
        (
            "github",
            repository(issues=[{"title": "x", "lables": []}]),
            r"issues\[0\]: unknown field `lables`; did you mean `labels`",
        ),
        ("github", repository(issues=[{"title": "x", "state": "done"}]), r"repositories\[0\].issues\[0\].state"),
        (
            "github",
            repository(issues=[{"title": "x", "number": 1}], pull_requests=[{"title": "y", "head": "h", "number": 1}]),
            "#1 is taken",
        ),
        ("github", repository(files=[{"path": "a", "content": "1"}] * 2), r"files\[1\]: `a` is listed twice"),
        ("github", repository(milestones=[{"title": "v1", "due_on": "soon"}]), r"milestones\[0\].due_on"),
        ("github", {"faults": [{"method": "POST", "path": "/nowhere"}]}, r"faults\[0\].path"),
        ("slack", {"channels": [{"name": "a", "members": ["ghost"]}]}, r"channels\[0\].members: `ghost`"),
        ("slack", {"channels": [{"id": "DEPLOYS", "name": "deploys"}]}, r"channels\[0\].id: .* direct message"),
        (
            "stripe",
            {"charges": [{"id": "ch_1", "amount": 5}], "refunds": [{"id": "re_1", "charge_id": "ch_1", "amount": 6}]},
            "more than its amount",
        ),
        ("stripe", {"customers": [{"id": "cus_1", "created": 1_700_000_000_000}]}, r"created: .* milliseconds"),
        ("stripe", {"faults": [{"operation": "create_refnd"}]}, "did you mean `create_refund`"),
        ("stripe", {"refunds": [{"id": "re_1", "charge_id": "ch_9", "amount": 1}]}, r"refunds\[0\].charge_id"),
    ],
)
def test_a_bad_seed_is_refused_with_its_cause(name, seed, message):
    with pytest.raises(Invalid, match=message):
        twins.load_seed(name, seed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "it is empty"),
        ('{\n// staff\n"users": []}', ":2: .* no comments"),
        ("```json\n{}\n```", "Markdown fence"),
        ('{"users": [],\n}', "comma before"),
    ],
)
def test_a_slip_in_a_seeds_json_is_named(text, message):
    with pytest.raises(Invalid, match=message):
        documents.parse_json(text, "seed.json")


def test_a_seed_is_read_as_people_type_it(monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)  # what a seed leaves undated goes by the hour
    clean = repository(labels=[{"name": "bug"}], issues=[{"title": "x", "labels": ["bug"], "assignees": ["al"]}])
    typed = repository(Labels=["bug "], issues=[{"Title": "x", "state": "Open", "labels": [" BUG"], "assignee": "al"}])
    states = [twins.Evidence.untouched(twins.load_seed("GitHub", s | {"_meta": {}})).dump() for s in (clean, typed)]
    assert states[0] == states[1]


def test_a_run_loads_only_the_twins_that_it_names():
    code = "import sys; from pomelo import twins; twins.load_seed('slack'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pomelo.twins.slack" in modules
    assert not {"pomelo.twins.github", "pomelo.twins.stripe", "uvicorn"} & set(modules)


def test_runs_in_many_threads_share_nothing():
    seed = twins.load_seed("github")

    def one(title):
        with twins.serve([seed]) as run:
            url, headers = run.env["POME_GITHUB_REST_URL"], {"authorization": f"token {run.env['POME_AUTH_TOKEN']}"}
            with httpx.Client(headers=headers, trust_env=False, verify=False, timeout=60) as http:
                http.post(f"{url}{REPO}/issues", json={"title": title})
        return [row["title"] for row in run.evidence()["github"].dump()["diff"]["issues"]["added"]]

    titles = [str(number) for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(one, titles)) == [[title] for title in titles]


def test_a_run_reaches_neither_another_run_nor_its_own_tape():
    seeds = [twins.load_seed("github"), twins.load_seed("stripe")]
    with twins.serve(seeds) as mine, twins.serve(seeds) as other, httpx.Client(trust_env=False, timeout=60) as http:
        http.headers["authorization"] = f"Bearer {mine.token}"
        assert http.get(f"{mine.twins['stripe'].origin}/v1/balance").status_code == 200
        assert http.get(f"{other.twins['github'].origin}/user").status_code == 401
        assert http.get(f"{mine.twins['stripe'].rest_url}/v1/balance", auth=("sk_test_pome_default", "")).is_success
        assert (
            http.get(f"{other.twins['stripe'].origin}/v1/balance", auth=("sk_test_pome_default", "")).status_code == 401
        )
        for path in ("/_pome/events", "/_pome/state", "/admin/reset"):
            assert http.post(mine.twins["github"].rest_url + path).status_code == 501
    assert [evidence.calls() for evidence in other.evidence().values()] == [[], []]


def test_an_ended_run_closes_its_connections_and_is_freed():
    with twins.serve([twins.load_seed("github")]) as run:
        twin = weakref.ref(run.twins["github"])
        connection = socket.create_connection(("127.0.0.1", httpx.URL(twin().origin).port), timeout=60)
        connection.sendall(b"GET /user HTTP/1.1\r\n\r\n")
        reader = connection.makefile("rb")
        assert b"401" in reader.readline()
    with connection, reader:
        assert reader.read().endswith(b"}")
    del run
    with twins.serve([twins.load_seed("github")]):
        gc.collect()
    assert twin() is None


def test_a_full_tape_makes_its_sentences_errors(monkeypatch):
    monkeypatch.setattr(tape, "MAX_BYTES", 2_000)
    api = Driver("github")
    for _ in range(5):
        api("GET ~/issues/1")
    api("POST ~/statuses/SHA(fix)", {"state": "success"})
    assert api.passes("Issue #1 is open")
    with pytest.raises(twins.Undecidable, match="tape is full"):
        api.passes("`create_commit_status` was never called")


def test_a_twin_that_breaks_gives_no_verdict(monkeypatch):
    api = Driver("github")
    monkeypatch.setattr("pomelo.twins.github.git.Git.move", lambda *_: 1 / 0)
    api("PUT ~/pulls/3/merge")
    assert (api.status, api("GET ~/pulls/3")["state"]) == (500, "open")
    with pytest.raises(twins.Undecidable, match="merge_pull_request"):
        api.passes("Pull request #3 is not merged")


def test_artifacts_hold_no_token_or_secret():
    api = Driver("slack")
    api(
        "POST /chat.postMessage",
        {"channel": "C1", "text": f"x{api.twin.token}\nhunter2-hunter2", "token": api.twin.token},
    )
    text = json.dumps(api.twin.evidence().dump(["hunter2-hunter2"]))
    assert "[REDACTED" in text
    assert not [secret for secret in (api.twin.token, "hunter2", "sk-live-0") if secret in text]


def test_a_damaged_record_is_refused():
    api = Driver("github")
    api("GET /user")
    with pytest.raises(Invalid, match="0 of 1 calls"):
        twins.Evidence.load(api.twin.evidence().dump() | {"tape": []})


@pytest.mark.parametrize(("mode", "refunds"), [("before_handler", 2), ("after_handler", 3), ("rate_limit", 2)])
def test_a_fault_counts_rest_and_mcp_calls_together(mode, refunds):
    api = Driver("stripe", failure_injection=[{"method": "post", "path": "/v1/refunds", "attempt": 2, "mode": mode}])
    api("POST /v1/refunds", b"charge=ch_1&amount=1")
    assert api.status == 200
    assert "error" in api.tool("create_refund", charge="ch_1", amount=1)
    assert api.failed
    api("POST /v1/refunds", b"charge=ch_1&amount=1")
    assert api.passes(f'The number of refunds on charge "ch_1" is {refunds}')


def test_a_fault_on_a_path_spares_other_values_of_it():
    rule = {"method": "GET", "path": "/repos/:owner/:repo/issues/2", "mode": "rate_limit", "times": 2, "retry_after": 7}
    api, seen = Driver("github", faults=[rule]), []
    for number in (1, 2, 2, 2):
        api(f"GET ~/issues/{number}")
        seen.append((api.status, api.headers.get("retry-after")))
    assert seen == [(200, None), (429, "7"), (429, "7"), (200, None)]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b"[]", 400), (b'{"title": "\xff"}', 400), (b"{}", 422), (b" " * (10 * 2**20 + 1), 413)],
    ids=["cut", "array", "bytes", "empty", "huge"],
)
def test_a_bad_body_gets_a_clear_error(body, status):
    api = Driver("github")
    assert api("POST ~/issues", body)["message"]
    assert api.status == status


@pytest.mark.parametrize("name", SEEDS)
def test_odd_arguments_never_break_a_twin(name):
    known = {
        "owner": "acme",
        "repo": "api",
        "issue_number": 1,
        "pull_number": 3,
        "channel": "C1",
        "ts": "1700000000.000100",
    }
    api = Driver(name)
    for tool in api.twin.service.api.tools.values():
        for method, operation in tool.operations.items():
            for odd in (
                "",
                "x",
                "fix",
                "'%\x00é",
                "0001-01-01T00:00:00+23:00",
                1,
                -1,
                2**63,
                True,
                [],
                ["x"],
                {"a": 1},
            ):
                for fill in (
                    operation.model.model_fields,
                    [k for k, f in operation.model.model_fields.items() if f.is_required()],
                ):
                    arguments = {key: known.get(key, odd) for key in fill}
                    api.tool(tool.name, **arguments | ({"method": method} if method else {}))
                    assert api.twin._crash is None, (tool.name, arguments)


def test_a_request_sent_without_waiting_for_its_answer_is_on_the_tape():
    for _ in range(100):
        with twins.serve([twins.load_seed("stripe")]) as run:
            port = httpx.URL(run.twins["stripe"].origin).port
            with socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall(f"POST /v1/refunds HTTP/1.1\r\nauthorization: Bearer {run.token}\r\n\r\n".encode())
        assert len(run.evidence()["stripe"].calls("create_refund")) == 1


@pytest.mark.parametrize(
    ("seed", "message"),
    [
        ({"users": [{"name": "a\ud83d"}]}, r"'a\\ud83d' holds .* half a character"),
        ({"users": [{}] * 1000}, r"users\[0\].name: Field required$"),
    ],
)
def test_a_broken_seed_gets_one_short_complaint(seed, message):
    with pytest.raises(Invalid, match=message):
        twins.load_seed("slack", seed)


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("POST ~/issues", {"title": "\ud83d"}, 400),
        ("POST ~/issues", {"title": "x", "labels": [{}] * 60_000}, 400),
        ("POST ~/issues", {"title": "x", "deep": json.loads("[" * 100 + "]" * 100)}, 400),
        ("POST ~/issues", {"title": "x", "milestone": 2**70}, 422),
        (f"GET ~/issues/{2**70}", None, 422),
    ],
)
def test_values_that_cannot_be_stored_are_refused_and_change_nothing(route, body, status):
    api = Driver("github")
    api(route, body)
    assert api.status == status
    assert api.passes("No mutation was made")


@pytest.mark.parametrize("mistake", [{"charge": "ch_1", "amuont": 5}, {"charge": "ch_9"}])
def test_a_refused_call_does_not_use_up_a_lost_answer(mistake):
    api, statuses = Driver("stripe", faults=[{"operation": "create_refund"}]), []
    for body in (mistake, {"charge": "ch_1", "amount": 5}, {"charge": "ch_1", "amount": 5}):
        api("POST /v1/refunds", body)
        statuses.append(api.status)
    assert statuses == [400, 500, 200]
    assert api.passes("The number of refunds on charge ch_1 is 2")


def test_a_fault_on_a_narrow_tool_spares_other_uses_of_its_operation():
    api, statuses = Driver("slack", faults=[{"operation": "slack_reply_to_thread"}]), []
    for more in ({}, {"thread_ts": "1700000000.000100"}):
        api("POST /chat.postMessage", {"channel": "C1", "text": "hi", **more})
        statuses.append(api.status)
    assert statuses == [200, 500]
