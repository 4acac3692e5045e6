"""What `pip install .` gives a user, built from just the files that the Dockerfile copies."""

import re
import shutil
import subprocess
import sys
import venv
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pomelo.testing.sandbox import Sandbox

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in " ".join(re.findall(r"^COPY (.*) /src/", (ROOT / "deploy/Dockerfile").read_text(), re.M)).split():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", site, source], check=True)
    return site


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"}


def installed_with(name):
    """A distribution, and all that it requires without extras."""
    found = [name]
    for one in found:
        needed = [Requirement(line) for line in requires(one) or []]
        names = {canonicalize_name(r.name) for r in needed if not r.marker or r.marker.evaluate({"extra": ""})}
        found += names - set(found)
    return set(found)


def test_the_wheel_has_every_file_of_the_package_and_both_commands(site):
    assert files(site / "pomelo") == files(ROOT / "pomelo")
    for command in ("pom", "pome"):
        assert "usage: " in subprocess.check_output([site / "bin" / command, "--help"], text=True)


def test_the_demo_runs_from_a_wheel_outside_the_checkout(site, tmp_path):
    # A virtual environment of the wheel alone, which borrows only this one's dependencies.
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "both.pth").write_text(f"{site}\n{Path(pytest.__file__).parents[1]}\n")
    python = tmp_path / "venv/bin/python"
    with Sandbox() as sandbox:
        options = {"cwd": tmp_path, "env": sandbox.env, "capture_output": True, "text": True}
        where = subprocess.run([python, "-c", "import pomelo; print(pomelo.__file__)"], **options).stdout
        done = subprocess.run([python, "-m", "pomelo", "demo"], **options)
    assert where.startswith(str(site))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no tokens are spent" in done.stdout and "On the branch: Check passwords" in done.stdout
    ending = done.stdout.partition("$ git log --oneline main\n")[2]
    assert "3 done; 3 landed on main" in done.stdout
    assert sorted(re.findall(r"(?m)^[0-9a-f]{7,} (\w+)", ending)) == ["Start", "add", "greet", "usage"]
    assert "$ cat CHANGELOG.md\n# Changelog\n- add(a, b) adds two numbers.\n- greet(name) greets someone.\n" in ending
    assert {Path("store/commit.lua"), Path("api/web/main.js")} <= files(site / "pomelo")


def test_only_the_pytest_plugin_imports_what_needs_an_extra(site):
    there, owners = installed_with("pomelo"), packages_distributions()
    missing = {
        (path.name, module)
        for path in site.glob("pomelo/**/*.py")
        for module in re.findall(r"^ *(?:from|import) (\w+)[\w.]*(?: import .*| as \w+)?$", path.read_text(), re.M)
        if module not in {"pomelo", *sys.stdlib_module_names}
        and there.isdisjoint(map(canonicalize_name, owners[module]))
    }
    assert missing == {("plugin.py", "pytest")}
