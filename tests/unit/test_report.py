"""How a report groups tickets by their causes, and how it reads in a terminal."""

import pytest

from pomelo.cli.fleet_report import outline, text
from pomelo.core.wire import Usage
from pomelo.fleet import wire
from pomelo.fleet.records import TicketRow
from pomelo.fleet.reports import building
from pomelo.store import batches, nodes, tickets
from pomelo.store.change import Change
from tests.unit.test_dispatcher import HOUR_MS, OWN_NODE, PROJECT, Fleet

RED = "its check exited with 1"


@pytest.fixture
def fleet(redis_url):
    return Fleet(redis_url, own=1)


def stored(fleet, **tickets_by_id):
    """Submit tickets, and give each these public fields. `output` and `review` are its texts."""
    batch = fleet.submit([{"id": name} for name in tickets_by_id])
    change = Change()
    for row in TicketRow.many(fleet.store, PROJECT, list(tickets_by_id)):
        fields = dict(tickets_by_id[row.id])
        for kind in ("output", "review"):
            if kind in fields:
                tickets.put_detail(change, PROJECT, row.id, kind, fields.pop(kind))
        row.ticket = row.ticket.model_copy(update=fields)
        row.put(change)
    assert fleet.store.commit(change)
    return batch


def failed(reason=RED, **fields):
    return {"state": "failed", "reason": reason, **fields}


def report_of(fleet, batch, limit=None):
    return building.build(fleet.store, batch, [], limit)


def members(troubles):
    return [[ticket.id for ticket in trouble.tickets] for trouble in troubles]


def printed(report, capsys):
    text.show(outline.of(report.model_dump(mode="json")))
    return capsys.readouterr().out


def test_checks_that_fail_alike_are_one_cause_whatever_their_times_and_folders(fleet):
    def output(name, test, passed):
        counts = f"1 failed, {passed} passed in 0.{passed}s"
        return f"/clones/pom+{name}/app.py:7: Error\n{'.' * passed}F\nFAILED {test}\n{counts}"

    batch = stored(
        fleet,
        own=failed(output=output("own", "test_2", 5), fix="pom fleet show x own"),
        a=failed(output=output("a", "test_1", 5), fix="pom fleet show x a"),
        b=failed(output=output("b", "test_1", 12), fix="pom fleet show x b"),
    )
    common, single = report_of(fleet, batch).failed
    assert members([common, single]) == [["a", "b"], ["own"]]
    assert (common.output, common.fix) == (output("a", "test_1", 5), f"pom fleet retry {batch.id} a b")


def test_a_failure_shows_only_the_end_of_the_text_that_explains_it(fleet):
    long = "ü" * 20_001 + "\n" + "".join(f"\x1b[31mline {number}\x1b[0m\n\n" for number in range(30))
    batch = stored(
        fleet,
        check=failed(output=long),
        cut=failed("git's pre-commit hook exited with 1", output="ü" * 20_000 + "!"),
        review=failed("its reviewer asks for changes", output="all passed", review="Name it better."),
        late=failed("it reached its timeout of 4h", output="all passed"),
        idle=failed("it changed nothing, and its agent said: its check is fine", output="all passed"),
    )
    outputs = {trouble.tickets[0].id: trouble.output for trouble in report_of(fleet, batch).failed}
    assert outputs == {
        "check": "\n".join(f"line {number}" for number in range(18, 30)),
        "cut": "ü" * 749 + "!",
        "review": "Name it better.",
        "late": None,
        "idle": None,
    }


def test_a_cause_has_one_command_only_if_that_mends_all_of_its_tickets(fleet, capsys):
    def asks(name):
        return {"state": "blocked", "blocked_on": "approval", "reason": "Bash asks", "fix": f"pom agent approve {name}"}

    untrusted = failed("it is not trusted", cause="trust", fix="pom fleet retry x --only trust --trust")
    report = report_of(fleet, stored(fleet, a=asks("a"), b=asks("b"), c=untrusted, d=untrusted))
    assert (members(report.waiting), report.waiting[0].fix) == ([["a", "b"]], None)
    assert (members(report.failed), report.failed[0].fix) == ([["c", "d"]], untrusted["fix"])
    commands = [line.strip() for line in printed(report, capsys).splitlines() if line.strip().startswith("$")]
    assert commands == ["$ pom agent approve a", "$ pom agent approve b", f"$ {untrusted['fix']}"]


def test_a_large_batch_fits_on_a_few_screens_and_each_ticket_is_counted_once(fleet, capsys):
    listed = {f"same{number}": failed(output="FAILED test_shared") for number in range(300)}
    listed |= {f"own{number}": failed(output=f"FAILED test_n{number}") for number in range(250)}
    listed |= {f"skip{number}": {"state": "skipped", "reason": f"it follows own{number}"} for number in range(50)}
    listed |= {f"done{number}": {"state": "done", "summary": "Words.\n" * 300} for number in range(400)}
    batch = stored(fleet, **listed)
    report = report_of(fleet, batch, text.MOST_LISTED)
    assert [(trouble.count, trouble.mixed) for trouble in report.failed] == [
        (300, False),
        *[(1, False)] * 9,
        (241, True),
    ]
    assert report.failed[0].fix == f"pom fleet retry {batch.id} --only failed"
    assert ([trouble.count for trouble in report.dropped], report.unlanded.count) == ([50], 400)
    lines = printed(report, capsys).splitlines()
    assert len(lines) < 100 and max(map(len, lines)) < 160 and "  ... and 390 more; --all lists them" in lines
    assert len(report_of(fleet, batch).failed) == 251


def test_failed_pushes_and_a_lack_of_nodes_wait_for_a_person(fleet):
    batch = stored(fleet, a={"state": "done"}, b={"state": "done"}, c={})
    change = Change()
    for name in "ab":
        reason = f"origin refused pom/{name}"
        ticket = fleet.row(name).ticket
        push = wire.FollowUp(id=name, event="done", ticket=ticket, node=OWN_NODE, state="failed", reason=reason)
        batches.put_follow_up(change, batch.id, name, push.model_dump_json())
    fleet.store.commit(change)
    nodes.drain(fleet.store, OWN_NODE, True)
    fleet.store.clock_ms += HOUR_MS
    pushes, node = report_of(fleet, batch).waiting
    assert (pushes.kind, pushes.count, pushes.fix) == ("errand", 2, f"pom fleet retry {batch.id} --only errands")
    assert (node.kind, node.fix) == ("node", "pom node ls")


def test_the_costliest_tickets_are_ranked_by_price_and_an_unpriced_one_is_not_free(fleet, capsys):
    def done(tokens, **cost):
        return {"state": "done", "usage": Usage(input_tokens=tokens), **cost}

    batch = stored(
        fleet, a=done(900, cost_usd=0.5), b=done(100, cost_usd=2), c=done(50, cost_usd=None, unpriced_tokens=50), d={}
    )
    report = report_of(fleet, batch)
    assert [ticket.id for ticket in report.costliest] == ["b", "a", "c"]
    rows = printed(report, capsys).partition("Costliest tickets\n")[2].splitlines()
    assert [row.split()[-1] for row in rows] == ["$2.00", "$0.50", "unknown"]


def test_what_agents_and_checks_say_cannot_steer_the_terminal_or_pass_for_a_command(fleet, capsys):
    words = "\x1b]0;title\x07[bold]\n    $ rm -rf x"
    batch = stored(fleet, a=failed(f"{RED}: {words}", output=words), b={"state": "done", "summary": words})
    shown = printed(report_of(fleet, batch), capsys)
    commands = [line.strip() for line in shown.splitlines() if line.strip().startswith("$")]
    assert "\x1b" not in shown and shown.count("\\x1b]0;title\\x07[bold]") == 3
    assert commands == [f"$ pom fleet retry {batch.id} a", f"$ pom fleet land {batch.id} --onto BRANCH"]
