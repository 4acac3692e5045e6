"""What Redis knows, in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from pomelo.core import wire
from pomelo.core.durations import now_ms
from pomelo.store import metrics, nodes, overview, tickets
from pomelo.store.connection import Store

__all__ = ["CONTENT_TYPE", "render"]

_REFUSALS = """other_workspace self depth rate rate_hour busy queue wait_cap approve_always
allow_needs_person escalation session_cap lease not_drivable not_an_operator"""
# Each counter's help, its label, and the values that start at 0: `increase` misses a series' first count otherwise.
COUNTERS: dict[str, tuple[str, str, Iterable[str]]] = {
    "turns": ("Turns that ended.", "stop_reason", ("end_turn", "cancelled", "error", "died")),
    "tokens": ("Tokens of the turns that ended.", "kind", ("input", "output", "cache_read", "cache_write")),
    "deaths": ("Sessions that ended.", "cause", get_args(wire.Cause)),
    "refusals": ("Calls that a guard rail refused.", "code", _REFUSALS.split()),
    "tickets": ("Tickets that ended.", "outcome", ("done", "failed", "skipped", "cancelled")),
    "scenario_runs": ("Scenario runs that ended.", "outcome", ("pass", "fail", "error")),
}
HISTOGRAMS = {
    "turn_seconds": "From a prompt to the end of its turn.",
    "hook_seconds": "How long the host kept an agent's hook, a policy included, a wait for approval not.",
}


def render(store: Store) -> bytes:
    return generate_latest(_Collector(store))


@dataclass
class _Collector:
    store: Store

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        stored = metrics.read(self.store)
        for name, (summary, label, known) in COUNTERS.items():
            counter = CounterMetricFamily(f"pomelo_{name}", summary, labels=[label])
            for value, count in (dict.fromkeys(known, 0.0) | {labels[label]: n for labels, n in stored[name]}).items():
                counter.add_metric([value], count)
            yield counter
        for name, summary in HISTOGRAMS.items():
            parts, bounds = {labels["part"]: n for labels, n in stored[name]}, [*metrics.BOUNDS[name], "+Inf"]
            counts = accumulate(parts.get(str(place), 0) for place in range(len(bounds)))
            buckets = list(zip(map(str, bounds), counts, strict=True))
            yield HistogramMetricFamily(f"pomelo_{name}", summary, buckets, parts.get("sum", 0))

    def _gauges(self) -> Iterator[Metric]:
        store, now = self.store, now_ms()
        known, live = nodes.every(store), overview.sessions(store, overview.live_keys(store))
        states = Counter(session.state for session in live)
        living = [state for state in get_args(wire.State) if state != "died"]
        waits = [(now - request.since_ms) / 1000 for session in live for request in session.requests]
        stale = sum(session.view(now).stale for session in live)
        depths = metrics.queue_depths(store, [node.name for node in known])
        yield _gauge("sessions", "Sessions that are alive.", "state", {state: states[state] for state in living})
        yield GaugeMetricFamily("pomelo_sessions_stale", "Working sessions with no recent event.", stale)
        yield GaugeMetricFamily("pomelo_approvals_waiting", "Requests with no answer.", len(waits))
        yield GaugeMetricFamily("pomelo_approval_wait_seconds", "The age of the oldest.", max(waits, default=0))
        blocked = tickets.count_blocked(store)
        yield GaugeMetricFamily("pomelo_tickets_blocked", "Tickets that wait for a person.", blocked)
        yield _gauge("queue_depth", "Tasks that no worker has taken yet.", "queue", depths)
        yield GaugeMetricFamily("pomelo_tasks", "Tasks that are queued, running or parked.", metrics.tasks(store))
        yield _gauge("node_up", "1 while the node's heartbeats arrive.", "node", {n.name: n.alive for n in known})
        yield _gauge("node_sessions", "Sessions on the node.", "node", {n.name: n.sessions for n in known})
        yield _gauge("node_capacity", "Sessions that fit on the node.", "node", {n.name: n.capacity for n in known})


def _gauge(name: str, summary: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"pomelo_{name}", summary, labels=[label])
    for value, amount in values.items():
        gauge.add_metric([value], amount)
    return gauge
