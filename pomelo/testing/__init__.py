"""Test an orchestrator against the real stack and the real Claude Code, with no tokens spent.

`sandbox.Sandbox` is a scratch stack with a `model.ScriptedModel`; `plugin` offers both as pytest fixtures.
"""
