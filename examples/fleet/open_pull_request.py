#!/usr/bin/env python3
"""For `fleet.on_done`, with `--push`: opens a pull request with GitHub's `gh`, unless the branch has one."""

import json
import subprocess
import sys

ticket = json.load(sys.stdin)["ticket"]
if ticket.get("pushed"):
    head = f"--head={ticket['workspace']}"
    # After a crash this command can run twice, so it looks first.
    if not subprocess.check_output(["gh", "pr", "list", head, "--json=url", "--jq=.[].url"]).strip():
        title = f"{ticket['id']}: {ticket.get('title') or ticket['prompt'].splitlines()[0]}"[:200]
        create = ["gh", "pr", "create", head, f"--title={title}", "--body-file=-"]
        subprocess.run(create, input=ticket["prompt"][:60_000].encode(), check=True)
