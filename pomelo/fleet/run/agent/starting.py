"""Starting and stopping a ticket's sessions. Every one of them has the ticket's bans and its batch's."""

import os
import threading
from pathlib import Path

from pomelo.core import stack
from pomelo.core.errors import Died, NeedsTrust, PomeloError, Unavailable
from pomelo.core.records import Address
from pomelo.core.requests import Limits, PermissionMode
from pomelo.core.restrictions import Restrictions
from pomelo.fleet.intake import submitters
from pomelo.fleet.requests import UNATTENDED_MODE
from pomelo.fleet.run import conditions, prompts
from pomelo.fleet.run.results import HandBack, InfraFailure, Result
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.sessions import host_commands, restrictions
from pomelo.store import sessions

# An agent CLI can take a second of CPU to start, and a start that is too slow is given up.
_starting = threading.Semaphore(2 * (os.cpu_count() or 1) + 2)


def start(run: TicketRun, to: Address, model: str | None) -> Result | None:
    """Open the ticket's own conversation for that role, or resume it, unless it runs. Return a result if that fails."""
    if _is_running(run, to):
        return None
    try:
        command = _start_command(run, to, model)
        with _starting:
            started = run.host.start(command)
    except Unavailable:
        raise
    except Died as error:
        return InfraFailure(error.message)
    except NeedsTrust:
        _note_conversation(run, to)  # a person may start it to answer
        return HandBack("trust", f"{run.cli.title} asks whether you trust {run.workspace.root}")
    except PomeloError as error:
        return _after_failed_start(run, error)
    if to == run.main and (run.spec.extra_mcp_config or _has_setup(command)):
        run.row.record_notice(started.notice)
    _note_conversation(run, to)
    run.row.record_handle(run.main.handle)
    run.save()
    return None


def stop(run: TicketRun, to: Address) -> None:
    run.host.stop(host_commands.Stop(to=to, request_id=run.dialogue.round))


def _has_setup(command: host_commands.Start) -> bool:
    return command.restrictions is not None and command.restrictions.setup is not None


def _is_running(run: TicketRun, to: Address) -> bool:
    if to.role not in run.dialogue.conversations:
        return False
    return sessions.get(run.store, to).state not in ("died", "starting", "needs_trust")


def _note_conversation(run: TicketRun, to: Address) -> None:
    run.dialogue.note_conversation(to.role, sessions.get(run.store, to).conversation_id)


def _after_failed_start(run: TicketRun, error: PomeloError) -> Result:
    missing = conditions.require(run)
    if missing:
        return missing
    if not run.machine.infra_failures:  # such as a start that the machine slept through
        return InfraFailure(error.message)
    return HandBack("agent", error.message, "pom doctor")


def _start_command(run: TicketRun, to: Address, model: str | None) -> host_commands.Start:
    """Return the command that starts a session. Any session but the ticket's main one can only read."""
    limits = Limits(**run.spec.stated())
    if to == run.main:
        limits.permission_mode = limits.permission_mode or _project_mode(run) or UNATTENDED_MODE
        vault = _main_vault(run)
        system_prompt = prompts.briefing(run.spec)
    else:
        limits = run.cli.read_only_limits(limits)
        limits.model = model
        vault = run.batch.vault_on(run.home.node)
        system_prompt = None
    return host_commands.Start(
        to=to,
        request_id=run.dialogue.start_id(to.role),
        workspace=run.workspace,
        cli=run.cli.name,
        limits=limits,
        vault=vault,
        system_prompt=system_prompt,
        fresh=to.role not in run.dialogue.conversations,
        trust=run.batch.trust or bool(run.spec.trust),
        ticket=True,
        needs_policy=run.batch.needs_policy,
        restrictions=restrictions_of(run),
        prices=run.batch.prices or {},
    )


def _main_vault(run: TicketRun) -> str | None:
    """Return the vault that has the main session's variables, and its MCP servers if the ticket names any."""
    if not run.spec.extra_mcp_config:
        return run.batch.vault_on(run.home.node)
    servers = submitters.read_mcp_config(Path(run.workspace.root, run.spec.extra_mcp_config))
    return stack.stash(run.home, {"env": run.env, "mcp_config": servers})


def _project_mode(run: TicketRun) -> PermissionMode | None:
    """Return the mode that pom.yml had at submit. The submitter's clone can be on another branch by now."""
    batch = run.batch
    if batch.restrictions is not None and run.is_on_submitters_node:
        return batch.permission_mode
    return batch.permission_mode or run.config.agents.permission_mode


def restrictions_of(run: TicketRun) -> Restrictions:
    """Return the restrictions of the submit. Another node adds its own clone's, as at the batch's first start."""
    batch = run.batch
    if batch.restrictions is not None and run.is_on_submitters_node:
        return batch.restrictions
    local = batch.restrictions_on(run.store, run.home.node)
    if local is None:
        local = restrictions.record(Path(run.workspace.root))
        if local.policy or not batch.needs_policy:
            batch.keep_restrictions(run.change, run.home.node, local)
    submitted_rules = batch.restrictions.rules if batch.restrictions else []
    missing_rules = [rule for rule in submitted_rules if rule not in local.rules]
    return Restrictions(policy=local.policy, rules=[*local.rules, *missing_rules], setup=local.setup)
