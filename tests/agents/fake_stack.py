"""A stack whose sessions and tickets run on the fake agent."""

from pathlib import Path

from pomelo.agents import registry
from pomelo.testing.sandbox import Sandbox

PACKAGE_FOLDER = Path(__file__).with_name("fake")


def is_wanted(request):
    """Return whether the test of this pytest request is to run on the fake."""
    marker = request.node.get_closest_marker("agent")
    return bool(marker) and marker.args == ("fake",) and not request.config.getoption("--real-agent")


def sandbox():
    """Return a sandbox whose processes find the fake by its entry point, and take it for the default agent CLI."""
    return Sandbox(env={"PYTHONPATH": str(PACKAGE_FOLDER), registry.DEFAULT_VARIABLE: "fake"})
