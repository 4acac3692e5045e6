"""The options with which a ticket starts its sessions. Every one of them has the ticket's bans and its batch's."""

from pathlib import Path
from typing import Any

from pomelo.core import stack
from pomelo.core.records import Address
from pomelo.core.requests import Limits, PermissionMode
from pomelo.core.restrictions import Restrictions
from pomelo.fleet.intake import submitters
from pomelo.fleet.requests import UNATTENDED_MODE, Spec
from pomelo.fleet.run import prompts
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.sessions import host_commands, restrictions

READING_TOOLS = ("Read", "Grep", "Bash", "default")  # each lets an agent see what a file holds


def start_order(driver: TicketRun, to: Address, model: str | None) -> host_commands.Start:
    """Any session but the ticket's main one can only read."""
    work = driver.work
    if to == driver.main:
        options = _main_options(driver)
    else:
        options = {"limits": read_only_limits(driver.record.spec, model), "vault": driver.vault}
    return host_commands.Start(
        to=to,
        request_id=f"{work.dialogue.round}.{to.role}.{work.dialogue.starts}",
        workspace=driver.workspace,
        fresh=to.role not in work.dialogue.conversations,
        trust=driver.batch.trust or bool(driver.record.spec.trust),
        ticket=True,
        needs_policy=driver.batch.needs_policy,
        restrictions=_restrictions(driver),
        **options,
    )


def read_only_limits(spec: Spec, model: str | None) -> Limits:
    """It reads no file that the ticket's own agent may not read."""
    tools = ["Read", "Grep", "Glob"]
    if spec.tools is not None and set(spec.tools).isdisjoint(READING_TOOLS):
        tools = ["Glob"]
    return Limits(
        tools=tools,
        disallowed_tools=["mcp__pom", *(spec.disallowed_tools or [])],
        permission_mode="dontAsk",
        on_ask="deny",
        model=model,
    )


def _main_options(driver: TicketRun) -> dict[str, Any]:
    spec = driver.record.spec
    limits = Limits(**spec.stated())
    limits.permission_mode = limits.permission_mode or _project_mode(driver) or UNATTENDED_MODE
    vault = driver.vault
    if spec.extra_mcp_config:
        servers = submitters.read_mcp_config(Path(driver.workspace.root, spec.extra_mcp_config))
        vault = stack.stash(driver.home, {"env": driver.env, "mcp_config": servers})
    return {"limits": limits, "vault": vault, "system_prompt": prompts.briefing(spec)}


def _project_mode(driver: TicketRun) -> PermissionMode | None:
    """What pom.yml said at submit. The submitter's clone can be on another branch by now."""
    batch = driver.batch
    if batch.restrictions is not None and batch.home == driver.home.node:
        return batch.permission_mode
    return batch.permission_mode or driver.config.agents.permission_mode


def _restrictions(driver: TicketRun) -> Restrictions:
    """The submitter's node has those of the submit. Another has its own clone's, from the batch's first start there."""
    batch = driver.batch
    if batch.restrictions is not None and batch.home == driver.home.node:
        return batch.restrictions
    found = batch.restrictions_on(driver.store, driver.home.node)
    if found is None:
        found = restrictions.record(Path(driver.workspace.root))
        if found.policy or not batch.needs_policy:
            batch.keep_restrictions(driver.change, driver.home.node, found)
    submitted = batch.restrictions.rules if batch.restrictions else []
    missing = [rule for rule in submitted if rule not in found.rules]
    return Restrictions(policy=found.policy, rules=[*found.rules, *missing])
