"""Running a ticket on its node. `fleet/progress/machine.py` declares the steps and the transitions between them.

    loop        runs the ticket's present step, applies the result and saves
    results     what a step can return
    decisions   what follows a turn, a check, a verdict or a failure; no I/O
    steps/      one module for each step
    agent/      getting an answer from a session, and reading what it did
    commits/    making the ticket's commit, and moving its branch

docs/design.md says how to add a step.
"""
