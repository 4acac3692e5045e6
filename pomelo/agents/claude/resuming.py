"""What Claude Code's transcripts tell about a session that no longer runs."""

from pathlib import Path

from pomelo.agents.claude import transcript
from pomelo.agents.claude.files import ConfigFolder
from pomelo.agents.claude.side_work import SideWork
from pomelo.agents.claude.transcript import Transcript, TurnReader
from pomelo.agents.claude.usage import Meter
from pomelo.agents.conversation import RecoveredTurn
from pomelo.core import wire
from pomelo.core.errors import Invalid
from pomelo.core.records import Session


def recover_turn(session: Session, turn: wire.Turn, folder: Path) -> RecoveredTurn:
    """Fill in the turn that was running when the host crashed, from its start.

    `folder` is the conversation's.
    """
    running = session.current
    assert running
    path = session.transcript or ""
    meter = Meter()
    results = folder / transcript.RESULTS_FOLDER
    reader = TurnReader(turn, running.prompt_id, Transcript(path, running.offset), results, meter)
    reader.read()
    side_work = SideWork(meter, turn.started_at)
    side_work.follow_compactions(path, running.offset)
    side_work.read(path)
    return RecoveredTurn(reader.take_changed(), reader.is_whole)


def check_resume(earlier: Session, node: str, env: dict[str, str]) -> list[str]:
    """Refuse to go on without a conversation that lies elsewhere.

    Return a notice for one that is gone. Blocks.
    """
    folder = ConfigFolder(env)
    if not earlier.turn or folder.transcript(earlier.session_id):
        return []
    if earlier.node == node and earlier.transcript and transcript.has_conversation(Path(earlier.transcript)):
        file = Path(earlier.transcript)
        raise Invalid(
            f"the conversation of {earlier.handle} is in {file.parents[2]}, but Claude Code would now look in "
            f"{folder.path}; start it with the CLAUDE_CONFIG_DIR and HOME that it had, "
            f"or copy {file} into {folder.path / 'projects' / file.parent.name}"
        )
    return [f"{folder.path} no longer holds the conversation of {earlier.handle}, so the agent does not remember it"]
