"""What Redis knows, in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from pomelo.core import wire
from pomelo.core.durations import now_ms
from pomelo.store import metrics, nodes, overview, tickets
from pomelo.store.connection import Store

__all__ = ["CONTENT_TYPE", "render"]

_REFUSALS = (
    "other_workspace",
    "self",
    "depth",
    "rate",
    "rate_hour",
    "busy",
    "queue",
    "wait_cap",
    "approve_always",
    "allow_needs_person",
    "escalation",
    "session_cap",
    "lease",
    "not_drivable",
    "not_an_operator",
)
# Each counter's help, its label, and the values that start at 0: `increase` misses a series' first count otherwise.
COUNTERS: dict[str, tuple[str, str, Iterable[str]]] = {
    "turns": ("Turns that ended.", "stop_reason", ("end_turn", "cancelled", "error", "died")),
    "tokens": ("Tokens of the turns that ended.", "kind", ("input", "output", "cache_read", "cache_write")),
    "deaths": ("Sessions that ended.", "cause", get_args(wire.Cause)),
    "refusals": ("Calls that a guard rail refused.", "code", _REFUSALS),
    "tickets": ("Tickets that ended.", "outcome", ("done", "failed", "skipped", "cancelled")),
    "scenario_runs": ("Scenario runs that ended.", "outcome", ("pass", "fail", "error")),
}
HISTOGRAMS = {
    "turn_seconds": "From a prompt to the end of its turn.",
    "hook_seconds": "How long the host kept an agent's hook, a policy included, a wait for approval not.",
}


def render(store: Store) -> bytes:
    """Return every metric of the stack."""
    return generate_latest(_Collector(store))


@dataclass
class _Collector:
    store: Store

    def collect(self) -> Iterator[Metric]:
        yield from _session_gauges(self.store)
        yield from _work_gauges(self.store)
        stored = metrics.read(self.store)
        for name in COUNTERS:
            yield _counter(name, stored[name])
        for name in HISTOGRAMS:
            yield _histogram(name, stored[name])


def _session_gauges(store: Store) -> Iterator[Metric]:
    now = now_ms()
    live = overview.sessions(store, overview.live_keys(store))
    states = Counter(session.state for session in live)
    by_state = {state: states[state] for state in get_args(wire.State) if state != "died"}
    stale = [session for session in live if session.view(now).stale]
    waits_s = []
    for session in live:
        waits_s += [(now - request.since_ms) / 1000 for request in session.requests]
    yield _gauge("sessions", "Sessions that are alive.", "state", by_state)
    yield GaugeMetricFamily("pomelo_sessions_stale", "Working sessions with no recent event.", len(stale))
    yield GaugeMetricFamily("pomelo_approvals_waiting", "Requests with no answer.", len(waits_s))
    yield GaugeMetricFamily("pomelo_approval_wait_seconds", "The age of the oldest.", max(waits_s, default=0))


def _work_gauges(store: Store) -> Iterator[Metric]:
    """Yield the gauges of tickets, tasks and the nodes that run them."""
    known = nodes.every(store)
    blocked = tickets.count_blocked(store)
    depths = metrics.queue_depths(store, [node.name for node in known])
    alive = {node.name: node.alive for node in known}
    sessions = {node.name: node.sessions for node in known}
    capacities = {node.name: node.capacity for node in known}
    yield GaugeMetricFamily("pomelo_tickets_blocked", "Tickets that wait for a person.", blocked)
    yield _gauge("queue_depth", "Tasks that no worker has taken yet.", "queue", depths)
    yield GaugeMetricFamily("pomelo_tasks", "Tasks that are queued, running or parked.", metrics.tasks(store))
    yield _gauge("node_up", "1 while the node's heartbeats arrive.", "node", alive)
    yield _gauge("node_sessions", "Sessions on the node.", "node", sessions)
    yield _gauge("node_capacity", "Sessions that fit on the node.", "node", capacities)


def _counter(name: str, samples: list[tuple[metrics.Labels, float]]) -> Metric:
    summary, label, known_values = COUNTERS[name]
    counts = dict.fromkeys(known_values, 0.0)
    for labels, count in samples:
        counts[labels[label]] = count
    counter = CounterMetricFamily(f"pomelo_{name}", summary, labels=[label])
    for value, count in counts.items():
        counter.add_metric([value], count)
    return counter


def _histogram(name: str, samples: list[tuple[metrics.Labels, float]]) -> Metric:
    """Return a histogram from its stored parts: the count of each bucket by its position, and the `sum`."""
    parts = {labels["part"]: amount for labels, amount in samples}
    buckets = []
    total = 0.0
    for position, bound in enumerate([*metrics.BOUNDS[name], "+Inf"]):
        total += parts.get(str(position), 0)
        buckets.append((str(bound), total))
    return HistogramMetricFamily(f"pomelo_{name}", HISTOGRAMS[name], buckets, parts.get("sum", 0))


def _gauge(name: str, summary: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"pomelo_{name}", summary, labels=[label])
    for value, amount in values.items():
        gauge.add_metric([value], amount)
    return gauge
