"""Only `pomelo.agents` knows an agent CLI by name, and the registry finds each."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import pomelo
from pomelo.agents import registry
from pomelo.core.errors import Invalid

SOURCE = Path(pomelo.__file__).parent
AGENT_NAMES = {"claude", "codex", "gemini"}
# Where such a name may be a value outside agents/, and why. It may be compared nowhere.
DOCUMENTED_NAMES = {
    "core/names.py": "the roles `claude`, `codex` and `gemini`",
    "cli/agent.py": "the choices of `--agent`",
    "scenarios/judge.py": "the names of Anthropic's models begin with `claude`",
}


def names_in(node):
    return {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)} & AGENT_NAMES


def compares_a_name(tree):
    """Whether the code branches on an agent CLI's name, or takes the main role for one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.MatchValue) and names_in(node):
            return True
        if isinstance(node, ast.Compare):
            operands = {ast.unparse(operand).rpartition(".")[2] for operand in (node.left, *node.comparators)}
            if "MAIN_ROLE" in operands and operands & {"cli", "agent"}:
                return True
    return False


def test_no_module_outside_agents_knows_an_agent_cli_by_name():
    found = []
    for path in SOURCE.rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        text = path.read_text()
        if name.startswith(("agents/", "testing/")) or not any(word in text for word in (*AGENT_NAMES, "MAIN_ROLE")):
            continue
        tree = ast.parse(text)
        if compares_a_name(tree) or (names_in(tree) and name not in DOCUMENTED_NAMES):
            found.append(name)
    assert not found, "ask the session's AgentCli instead, or use names.MAIN_ROLE for the role"


@pytest.mark.parametrize(
    ("code", "is_found"),
    [
        ("session.cli == 'claude'", True),
        ("name not in ('codex', 'gemini')", True),
        ("match name:\n case 'claude': pass", True),
        ("session.cli != names.MAIN_ROLE", True),
        ("session.role == names.MAIN_ROLE", False),
    ],
)
def test_a_comparison_with_a_name_is_found_in_any_form(code, is_found):
    assert compares_a_name(ast.parse(code)) == is_found


def test_a_user_meets_only_the_bundled_agent_clis():
    code = "from pomelo.agents import registry; print(registry.default().name); registry.get('fake')"
    done = subprocess.run([sys.executable, "-c", code], env={}, capture_output=True, text=True)
    assert done.stdout == "claude\n"
    assert "there is no agent CLI 'fake' that Pomelo can drive (installed: claude)" in done.stderr


def test_a_program_that_is_only_hosted_is_no_agent_cli():
    assert registry.is_drivable("claude") and not registry.is_drivable("codex")
    with pytest.raises(Invalid, match="no agent CLI 'codex'"):
        registry.get("codex")
