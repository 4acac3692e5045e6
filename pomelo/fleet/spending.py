"""What tickets and batches have cost, and whether they may spend more."""

import math
import shlex

import msgspec

from pomelo.core import costs, metering, money
from pomelo.core.wire import Metered
from pomelo.fleet import wire
from pomelo.fleet.progress.machine import Outcome
from pomelo.fleet.records import Batch, TicketRow
from pomelo.fleet.requests import Settings, SubmitterClone
from pomelo.store import batches
from pomelo.store.change import Change
from pomelo.store.connection import Store

FEWEST_LIKELY_TOKENS = 1000  # a smaller budget is probably what a shell has left of one in dollars
REPRICED_PER_COMMIT = 500


class _Listed(msgspec.Struct, gc=False):
    id: str
    unpriced_tokens: int | None = None


def of_ticket(batch: Batch, row: TicketRow) -> costs.Estimate:
    """Return what the ticket has cost in all its rounds."""
    return costs.estimate(row.metered, batch.prices or {}, batch.day)


def of_batch(store: Store, batch: Batch) -> costs.Estimate:
    """Return what has been spent under the batch. Tokens that were counted without their models have no price."""
    tokens, metered = batches.spent(store, batch.id)
    return costs.estimate(metered, batch.prices or {}, batch.day, tokens - sum(metered.values()))


# Limits


def over_limit(store: Store, batch: Batch, row: TicketRow) -> Outcome | None:
    """Return how a running ticket ends if it or its batch may spend no more."""
    return _over_max_tokens(row) or _over_max_cost(batch, row) or over_budget(store, batch, row)


def over_budget(store: Store, batch: Batch, row: TicketRow | None = None) -> Outcome | None:
    """Return how the batch's tickets end if it may spend no more. What `row` has spent since it was saved counts."""
    if batch.budget_usd:
        return _over_dollars(store, batch, batch.budget_usd, row.unsaved_metered if row else {})
    if batch.budget:
        return _over_tokens(store, batch, batch.budget, row.unsaved_tokens if row else 0)
    return None


def refusal(store: Store, batch: Batch) -> str | None:
    """Say why no ticket can go on under the batch's budget, or return None if they can."""
    outcome = over_budget(store, batch)
    if outcome is None:
        return None
    if outcome.cause == "price":
        return f"{outcome.reason}; or give a --budget in tokens"
    used = f"{batch.tokens(store):,}"
    if batch.budget_usd:
        used = money.show(of_batch(store, batch).priced_usd)
    return f"{outcome.reason}; add a --budget above the {used} that it has used"


def _over_max_tokens(row: TicketRow) -> Outcome | None:
    max_tokens = row.spec.max_tokens
    spent_this_round = wire.tokens(row.ticket.usage) - row.progress.budget.tokens_before
    if max_tokens and spent_this_round >= max_tokens:
        return Outcome(state="failed", reason=f"it has spent its budget of {max_tokens:,} tokens")
    return None


def _over_max_cost(batch: Batch, row: TicketRow) -> Outcome | None:
    max_cost = row.spec.max_cost
    if not max_cost:
        return None
    this_round = metering.since(row.progress.budget.metered_before, row.metered)
    spent = costs.estimate(this_round, batch.prices or {}, batch.day)
    if spent.priced_usd >= max_cost:
        return Outcome(state="failed", reason=f"it has spent its budget of {money.show(max_cost)}")
    return _for_lack_of_a_price(batch, spent, f"its max_cost of {money.show(max_cost)}")


def _over_tokens(store: Store, batch: Batch, budget: int, unsaved: int) -> Outcome | None:
    spent = batch.tokens(store) + unsaved
    if spent < budget:
        return None
    return _spent(batch, f"{budget:,} tokens", str(spent + budget))


def _over_dollars(store: Store, batch: Batch, budget_usd: float, unsaved: Metered) -> Outcome | None:
    _, saved = batches.spent(store, batch.id)
    spent = costs.estimate(metering.total([saved, unsaved]), batch.prices or {}, batch.day)
    if spent.priced_usd >= budget_usd:
        larger_cents = math.ceil((spent.priced_usd + budget_usd) * 100)
        return _spent(batch, money.show(budget_usd), f"${larger_cents / 100:.2f}")
    return _for_lack_of_a_price(batch, spent, f"the batch's budget of {money.show(budget_usd)}")


def _spent(batch: Batch, budget: str, larger: str) -> Outcome:
    fix = f"pom fleet retry {batch.id} --only budget --budget {shlex.quote(larger)}"
    return Outcome(state="failed", reason=f"the batch has spent its budget of {budget}", fix=fix, cause="budget")


def _for_lack_of_a_price(batch: Batch, spent: costs.Estimate, limit: str) -> Outcome | None:
    """Return how a ticket ends if some of these tokens have no price. A limit in dollars would never stop those."""
    if not spent.unpriced_models:
        return None
    model = spent.unpriced_models[0]
    reason = f"{limit} cannot be kept, since the model {model} has no price; {costs.how_to_price(model)}"
    return Outcome(state="failed", reason=reason, fix=f"pom fleet retry {batch.id} --only price", cause="price")


# After a caller has set a budget or brought prices


def notices(store: Store, batch: Batch, asked: Settings, clone: SubmitterClone) -> list[str]:
    """Return what the caller should know about the batch's budget and its prices."""
    found = []
    if asked.budget and asked.budget < FEWEST_LIKELY_TOKENS:
        found.append(f"the budget is {asked.budget} tokens, not dollars; {money.QUOTING_HINT}")
    if asked.budget_usd:
        tokens, metered = batches.spent(store, batch.id)
        unmetered = tokens - sum(metered.values())
        if unmetered:
            found.append(f"the budget leaves out {unmetered:,} earlier tokens, whose models were not recorded")
    kept = batch.prices or {}
    if kept:
        listed = [f"{model} at ${price.input:g} in and ${price.output:g} out" for model, price in kept.items()]
        found.append(f"a million tokens are priced by pom.yml for {', '.join(listed)}")
    ignored = [model for model, price in clone.prices.items() if kept.get(model) != price]
    if ignored:
        found.append(
            f"the price in pom.yml for {', '.join(ignored)} is not used: a batch keeps the prices that it began with, "
            "and takes those that it lacks only from the branch that it was submitted on"
        )
    return found


def reprice(store: Store, batch: Batch) -> None:
    """Give their cost to the batch's tickets whose model has got a price since they ran."""
    if not batch.prices:
        return
    listed = msgspec.json.decode(batch.listing(store).json_array, type=list[_Listed])
    ids = [ticket.id for ticket in listed if ticket.unpriced_tokens]
    for first in range(0, len(ids), REPRICED_PER_COMMIT):
        while not store.commit(_repricing(store, batch, ids[first : first + REPRICED_PER_COMMIT])):
            pass  # one of them was saved meanwhile


def _repricing(store: Store, batch: Batch, ids: list[str]) -> Change:
    change = Change()
    for row in TicketRow.many(store, batch.project, ids):
        cost = of_ticket(batch, row)
        is_at_rest = row.ended or row.waits_to_land  # any other is priced again as it runs
        if is_at_rest and row.ticket.batch == batch.id and cost.unpriced_tokens != row.ticket.unpriced_tokens:
            row.record_cost(cost)
            row.put(change)
    return change
