"""The runner: every program that Pomelo runs for a project is a `Command`, and is started in this package.

A run has a deadline, a limit on its output, and a way to end all that it started. Finding a process that has detached
has a price, so there is one module for each kind of caller:

    module      runs                                     finds what the command started by
    kept        set-up, checks, hooks, pushes, on_done   a small parent process that adopts orphans
    pooled      a scenario's command                     such a parent, reused from run to run
    direct      git, and other tools that Pomelo trusts  its process tree, at the deadline only
    event_loop  a policy, from the host's event loop     its process group; the host adopts the rest
    terminal    an agent CLI in a pseudo-terminal        the agent itself, which adopts orphans

All of them execute what `Command.command_line` returns. A client loads `command`, `output` and `direct`, so those
import nothing heavy.
"""
