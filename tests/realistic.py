"""A repository that is set up as a team's is: a submodule, LFS, signing, hooks, Claude's files and a shared remote."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pomelo.testing.sandbox import Project

FILES = {
    ".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n",
    ".gitignore": "/build/\n.env\n",
    "CLAUDE.md": "Write short functions.\n",
    "src/CLAUDE.md": "In src, every function has a docstring.\n",
    "src/app.py": "VERSION = 1\n",
    ".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(./secrets/**)", "Edit(./migrations/**)"]}}),
    ".claude/rules/sql.md": "---\npaths: ['migrations/**']\n---\nNever change a migration.\n",
    "migrations/001.sql": "create table users (id int);\n",
    "secrets/notes.txt": "for people only\n",
    "assets/logo.bin": "the logo\n",
}
HOOKS = {
    # It refuses a leftover, and strips trailing blanks as a formatter would: by mending the file and failing.
    "pre-commit": """#!/bin/sh
if git diff --cached | grep '^+.*DO NOT COMMIT'; then echo 'pre-commit: remove that line'; exit 1; fi
for file in $(git diff --cached --name-only --diff-filter=AM -- '*.py'); do
    if grep -q ' $' "$file"; then sed 's/ *$//' "$file" > "$file.new" && mv "$file.new" "$file"; mended=1; fi
done
[ -z "$mended" ]
""",
    "commit-msg": "#!/bin/sh\ngit interpret-trailers --in-place --trailer 'Hooked: yes' \"$1\"\n",
}


@dataclass
class Realistic:
    project: Project
    remote: Path  # `origin`, which is bare
    library: Project  # the origin of the submodule vendor/lib

    def clone(self, folder: Path, branch: str = "main", source: Path | None = None) -> Project:
        """A colleague's fresh clone, with its submodule and its LFS content."""
        words = ["-c", "protocol.file.allow=always", "clone", "--quiet", "--recurse-submodules", "--branch", branch]
        self.project.git(*words, str(source or self.remote), str(folder))
        colleague = Project(self.project.sandbox, folder)
        colleague.git("lfs", "install", "--local")
        colleague.git("lfs", "pull")
        return colleague

    def passes_in_a_fresh_clone(self, folder: Path, branch: str, check: str) -> bool:
        """For a branch of the project, pushed or not."""
        fresh = self.clone(folder, branch, self.project.path)
        return subprocess.run(check, shell=True, cwd=fresh.path, env=fresh.sandbox.env).returncode == 0


def commit(project: Project, files: dict[str, str], message: str) -> str:
    project.write(files)
    project.git("add", "--", *files)
    project.git("commit", "--quiet", "--message", message)
    return project.git("rev-parse", "HEAD")


def make(project: Project, files: dict[str, str] | None = None) -> Realistic:
    """Turns a new project into one. `files` are committed and pushed along with its own."""
    beside = project.path.with_name(f"{project.path.name}-world")
    library = Project(project.sandbox, beside / "library")
    library.path.mkdir(parents=True)
    library.git("init", "--quiet", "--initial-branch=main")
    commit(library, {"lib.c": "int answer = 41;\n"}, "Start")

    key = beside / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "sandbox", "-f", key], check=True)
    (beside / "signers").write_text(f"* {key.with_suffix('.pub').read_text()}")
    settings = {
        "commit.gpgsign": "true",
        "gpg.format": "ssh",
        "user.signingkey": str(key),
        "gpg.ssh.allowedSignersFile": str(beside / "signers"),
    }
    for name, value in settings.items():
        project.git("config", name, value)

    project.git("lfs", "install", "--local")
    project.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", str(library.path), "vendor/lib")
    commit(project, FILES | (files or {}), "Set the project up")
    project.write({f".git/hooks/{name}": text for name, text in HOOKS.items()})
    project.write({".git/info/exclude": "*.scratch\n"})

    remote = beside / "origin.git"
    project.git("init", "--quiet", "--bare", "--initial-branch=main", str(remote))
    project.git("remote", "add", "origin", remote.as_uri())
    project.git("push", "--quiet", "--set-upstream", "origin", "main")
    return Realistic(project, remote, library)
