"""How long a policy, and a configuration that cannot be read, are waited for."""

import asyncio
import os
import time

from pomelo.sessions import policy
from pomelo.workers.host import session_policy


def test_time_in_which_the_host_stood_still_does_not_count_against_a_policy(tmp_path, monkeypatch):
    command = """touch began; until [ -e go ]; do sleep 0.02; done; echo '{"decision": "allow"}'"""

    async def ask_across_a_standstill():
        asking = asyncio.create_task(policy.ask(command, tmp_path, {}, dict(os.environ), 60))
        while not (tmp_path / "began").exists():
            await asyncio.sleep(0.01)
        monotonic = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 120)
        (tmp_path / "go").touch()
        return await asking

    assert asyncio.run(ask_across_a_standstill()).decision == "allow"


def test_an_unattended_session_is_ended_if_its_project_stays_away(tmp_path, monkeypatch):
    monkeypatch.setattr(session_policy, "CONFIG_WAIT_S", 0.2)
    ended = []
    bound = session_policy.SessionPolicy(tmp_path / "moved", tmp_path, {})
    bound.wait_for_config(give_up=lambda: ended.append(True))
    verdict = asyncio.run(bound.decide({}, required=False))
    assert ended == [True] and verdict.decision == "deny" and "is gone" in verdict.reason
