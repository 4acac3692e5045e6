"""Twins: SQLite stand-ins for GitHub, Slack and Stripe, and the sentences that are decided against them.

One run, from seed to verdict:

    seed = twins.load_seed("github", None)                  # None is the twin's default seed
    check = twins.match("Issue #1 is assigned to `alice`", ["github"])
    twins.evaluate(check, {"github": twins.Evidence.untouched(seed)})   # would doing nothing pass?

    with twins.serve([seed]) as run:                        # from any thread, many at once
        subprocess.run(agent, env=run.env)
    evidence = run.evidence()                               # {"github": Evidence}
    passed, reason = twins.evaluate(check, evidence)
    stored = evidence["github"].dump()                      # after evaluating: plain JSON, redacted

    twins.evaluate(check, {"github": twins.Evidence.load(stored)})      # rescore: the same verdict

Bad names, seeds and ambiguous sentences raise `Invalid`. `evaluate` raises `Undecidable` when the
evidence cannot settle a sentence; that is an error of the run, never a pass. To write a twin, see
`pomelo.twins.kit`.
"""

from pomelo.twins.engine.checks import Check, Verdict, evaluate, library, match
from pomelo.twins.engine.evidence import Evidence, Undecidable
from pomelo.twins.engine.hints import nearest
from pomelo.twins.engine.names import is_typo
from pomelo.twins.engine.redaction import redact
from pomelo.twins.engine.registry import names, service
from pomelo.twins.engine.runs import Run, serve
from pomelo.twins.engine.seeds import Seed, load_seed
from pomelo.twins.engine.sentences import Sentence
from pomelo.twins.engine.twin import Twin

__all__ = [
    "Check",
    "Evidence",
    "Run",
    "Seed",
    "Sentence",
    "Twin",
    "Undecidable",
    "Verdict",
    "evaluate",
    "is_typo",
    "library",
    "load_seed",
    "match",
    "names",
    "nearest",
    "redact",
    "serve",
    "service",
]
