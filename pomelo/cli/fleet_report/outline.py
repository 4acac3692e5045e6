"""A batch's report as sections of plain text, which a terminal and a page both show."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pomelo.cli.output import Json
from pomelo.core import durations, money

Tone = Literal["wait", "bad", "good", "busy", "plain"]


class Row(NamedTuple):
    """One line of a table, about a ticket or a model."""

    name: str
    where: str  # its branch, its commit or its step
    cost: str
    note: str


class Member(NamedTuple):
    """A ticket of a cause, with what it does not share with the others."""

    id: str
    reason: str | None
    fix: str | None


@dataclass
class Cause:
    subject: str  # such as "3 tickets", or empty if it is about none
    reason: str
    members: list[Member]
    hidden: int  # tickets besides those
    output: str | None
    fix: str | None

    @property
    def members_differ(self) -> bool:
        return any(member.reason or member.fix for member in self.members)


@dataclass
class Section:
    title: str
    tone: Tone
    count: int | None = None  # of its tickets
    causes: list[Cause] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    hidden: int = 0  # tickets besides those rows
    command: str | None = None


@dataclass
class Outline:
    title: str
    headline: str
    notices: list[str]
    sections: list[Section]  # those first that most need a person
    cost: str


def of(report: Json) -> Outline:
    """Return the outline of a `Report`. A section with nothing in it is left out."""
    sections = [
        _troubles("Waiting for you", "wait", report["waiting"]),
        _troubles("Failed", "bad", report["failed"]),
        _troubles("Skipped or cancelled", "plain", report["dropped"]),
        _tickets("Done, not landed", "good", report["unlanded"], report["land_command"]),
        _tickets(_landed_title(report), "good", report["landed"]),
        _tickets("Running", "busy", report["running"]),
        _tickets("Queued", "plain", report["queued"]),
        Section("Cost by model", "plain", rows=_model_rows(report)),
    ]
    if report["total"] > len(report["costliest"]):
        sections.append(Section("Costliest tickets", "plain", rows=[_row(each) for each in report["costliest"]]))
    told = [trouble["reason"] for trouble in report["waiting"]]
    notices = [notice for notice in report["notices"] if notice not in told]
    # An errand with no node says why this machine's clone could not take a branch in.
    notices += [errand["reason"] for errand in report["errands"] if errand["reason"] and not errand["node"]]
    return Outline(
        title=f"Batch {report['batch']} of {report['project']}",
        headline=_headline(report),
        notices=notices,
        sections=[section for section in sections if section.causes or section.rows or section.count],
        cost=_total_cost(report),
    )


def _headline(report: Json) -> str:
    age = durations.brief(max(0, report["reported_ms"] - report["created_ms"]) / 1000)
    if report["finished"]:
        state = "It has finished."
    elif report.get("settled"):
        state = "Nothing moves without you."
    else:
        state = "It is under way."
    return f"{_count_of_tickets(report['total'])}, submitted {age} ago. {state}"


def _total_cost(report: Json) -> str:
    tokens = f"{report['tokens']:,}"
    if report["budget"]:
        tokens += f" of {report['budget']:,}"
    if not report["tokens"]:
        return f"{tokens} tokens"
    cost = _cost(report)
    if report["budget_usd"]:
        cost += f" of {money.show(report['budget_usd'])}"
    return f"{cost}, for {tokens} tokens"


def _landed_title(report: Json) -> str:
    branches = {ticket["landed_on"] for ticket in report["landed"]["tickets"]}
    if len(branches) == 1:
        return f"Landed on {branches.pop()}"
    return "Landed"


def _troubles(title: str, tone: Tone, troubles: list[Json]) -> Section:
    count = sum(trouble["count"] for trouble in troubles)
    return Section(title, tone, count or None, causes=[_cause(trouble) for trouble in troubles])


def _cause(trouble: Json) -> Cause:
    members = []
    for ticket in trouble["tickets"]:
        own_reason = None
        if trouble["mixed"]:
            own_reason = ticket.get("reason", "").removeprefix(trouble["reason"]).removeprefix(": ")
        members.append(Member(ticket["id"], own_reason, None if trouble["fix"] else ticket.get("fix")))
    reason = trouble["reason"]
    if trouble["mixed"] and not any(member.reason for member in members):
        reason += ", each in its own way"
    if trouble["count"] == 1 and members:
        return Cause(members[0].id, reason, [], 0, trouble["output"], trouble["fix"] or members[0].fix)
    subject = _count_of_tickets(trouble["count"]) if trouble["count"] else ""
    return Cause(subject, reason, members, trouble["count"] - len(members), trouble["output"], trouble["fix"])


def _tickets(title: str, tone: Tone, listed: Json, command: str | None = None) -> Section:
    rows = [_row(ticket) for ticket in listed["tickets"]]
    return Section(title, tone, listed["count"], rows=rows, hidden=listed["count"] - len(rows), command=command)


def _row(ticket: Json) -> Row:
    if ticket.get("landed"):
        where = ticket["landed"][:12]
    elif ticket["state"] == "done":
        where = ticket["workspace"] + (", pushed" if ticket.get("pushed") else "")
    else:
        where = ticket.get("step") or ticket["state"]
    if ticket["state"] == "done":
        notes = [ticket.get("summary") or ticket.get("title"), ticket.get("reason")]
    else:
        notes = [ticket.get("reason") or ticket.get("title")]
    cost = _cost(ticket) if any(ticket["usage"].values()) else ""
    return Row(ticket["id"], where, cost, "\n".join(note for note in notes if note))


def _model_rows(report: Json) -> list[Row]:
    rows = []
    for model, usage in report["usage_by_model"].items():
        tokens = sum(usage[kind] for kind in ("input_tokens", "output_tokens", "cache_read", "cache_write"))
        rows.append(Row(model, f"{tokens:,} tokens", _cost(usage), ""))
    return rows


def _cost(priced: Json) -> str:
    return money.show_cost(priced.get("cost_usd"), priced.get("priced_usd"))


def _count_of_tickets(count: int) -> str:
    return "1 ticket" if count == 1 else f"{count:,} tickets"
