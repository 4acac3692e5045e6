"""The dialog of a permission is one request, about its call, however slowly Claude writes its transcript."""

import asyncio
import json

from pomelo.agents.claude import open_dialogs
from pomelo.agents.claude.files import ConfigFolder
from tests.clocks import run_steadily
from tests.unit.test_claude_conversation import BASH, started


def test_a_permission_whose_call_is_not_yet_on_disk_is_not_taken_for_a_dialog_with_no_hook(tmp_path):
    async def script():
        async with started(tmp_path) as claude:
            await claude.begin_turn()
            await claude.hook("PreToolUse", tool_use_id="call", **BASH)
            status = ConfigFolder(claude.running.env).path / "sessions/1.json"
            status.parent.mkdir(parents=True)
            status.write_text(json.dumps({"startedAt": 2000, "status": "waiting", "statusUpdatedAt": 3000}))
            asking = asyncio.create_task(claude.hook("PermissionRequest", **BASH))
            await asyncio.sleep(0.01)
            for _ in range(open_dialogs.TICKS):
                claude.conversation.tick()
            assert not claude.session.requests

            call = {"type": "tool_use", "id": "call", "name": "Bash", "input": BASH["tool_input"]}
            claude.write(
                {"type": "user", "promptId": "first", "message": {"content": "hello"}},
                {"type": "assistant", "message": {"id": "message", "content": [call]}},
            )
            await claude.until(lambda: claude.session.requests)
            assert [request.tool_name for request in claude.session.requests] == ["Bash"]
            asking.cancel()

    run_steadily(script())
