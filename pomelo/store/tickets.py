"""Stored tickets: their documents, the indexes that follow from them, and their large values.

A ticket is three JSON documents: its spec, its public form as `status` shows it, and its progress.
The models of those are in `fleet/`, above this package. Reads happen at once; writes join a Change.
"""

import base64
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from pomelo.core import metering
from pomelo.core.wire import Metered
from pomelo.store import blobs, fleet_keys, rests, scheduling
from pomelo.store.change import Change
from pomelo.store.collections import Members, read_across
from pomelo.store.connection import Store
from pomelo.store.fleet_keys import TicketName as TicketName

CHANGES_CHANNEL = fleet_keys.CHANGED  # gets a ticket's name each time that the ticket is saved


class StoredTicket(NamedTuple):
    id: str
    spec: str
    public: str
    progress: str
    revision: int = 0  # how often it was saved since it was submitted


@dataclass(frozen=True)
class IndexEntry:
    """The facts about a ticket that the indexes and counters are kept from."""

    batch: str
    blocked: bool
    phase: Literal["waiting", "working", "ended"]  # each change of it is a move of its batch
    placed_on: str | None  # the node on which it has a task
    has_slot: bool  # whether that task counts against the limits of its node and its batch
    tokens: int
    metered: Metered


class Brief(msgspec.Struct, gc=False):
    """The few fields of a public document by which tickets are counted and filtered."""

    id: str
    state: str
    workspace: str
    landed_on: str | None = None


class Listing:
    """The public documents of some tickets, in order. They pass through to a reply as they were stored."""

    def __init__(self, documents: list[str]) -> None:
        self.documents = documents
        self.json_array = f"[{','.join(documents)}]".encode()
        self.briefs = msgspec.json.decode(self.json_array, type=list[Brief])

    def __len__(self) -> int:
        return len(self.documents)

    def count_states(self) -> Counter[str]:
        return Counter(brief.state for brief in self.briefs)

    def in_states(self, states: Sequence[str], limit: int | None = None) -> "Listing":
        """Return the first `limit` tickets that are in one of `states`, sorted in the order of `states`."""
        by_state: dict[str, list[str]] = {state: [] for state in states}
        for brief, document in zip(self.briefs, self.documents, strict=True):
            if brief.state in by_state:
                by_state[brief.state].append(document)
        chosen = [document for documents in by_state.values() for document in documents]
        return Listing(chosen[:limit])


# Documents


def read(store: Store, project: str, ids: Sequence[str]) -> list[StoredTicket]:
    """Return those of the tickets that exist, all as they were at one instant."""
    keys = fleet_keys.of_project(project)
    columns = [keys.specs, keys.tickets, keys.progress, keys.revisions]
    found = []
    for ticket_id, values in zip(ids, read_across(store, columns, ids), strict=True):
        spec, public, progress, revision = values
        if spec and public and progress:
            found.append(StoredTicket(ticket_id, spec, public, progress, int(revision or 0)))
    return found


def listing(store: Store, project: str, ids: Sequence[str]) -> Listing:
    """Return the public documents of those of the tickets that exist."""
    documents = fleet_keys.of_project(project).tickets.many(store, ids)
    return Listing([document for document in documents if document])


def specs(store: Store, project: str, ids: Sequence[str]) -> dict[str, str]:
    """Return the specs of those of the tickets that exist, by id."""
    documents = fleet_keys.of_project(project).specs.many(store, ids)
    return {ticket_id: document for ticket_id, document in zip(ids, documents, strict=True) if document}


def all_ids(store: Store, project: str) -> list[str]:
    return fleet_keys.of_project(project).tickets.names(store)


class _SpecFiles(msgspec.Struct):
    extra_mcp_config: str | None = None


def mcp_config_files(store: Store, project: str) -> set[str]:
    """Return the paths that the project's tickets name as their `extra_mcp_config`."""
    paths = set()
    for document in fleet_keys.of_project(project).specs.all(store).values():
        spec = msgspec.json.decode(document, type=_SpecFiles)
        if spec.extra_mcp_config:
            paths.add(spec.extra_mcp_config)
    return paths


def add(change: Change, project: str, new: Sequence[StoredTicket]) -> None:
    """Store tickets that were just submitted. Being queued, they are in no index yet."""
    keys = fleet_keys.of_project(project)
    keys.specs.put(change, {ticket.id: ticket.spec for ticket in new})
    keys.tickets.put(change, {ticket.id: ticket.public for ticket in new})
    keys.progress.put(change, {ticket.id: ticket.progress for ticket in new})


def expect_revision(change: Change, name: TicketName, revision: int) -> None:
    """Make the change hold only if nobody has saved the ticket since it had this revision."""
    revisions = fleet_keys.of_project(name.project).revisions
    revisions.holds(change, name.id, revision or None)


def save(change: Change, project: str, ticket: StoredTicket, before: IndexEntry, after: IndexEntry) -> int:
    """Replace a ticket's public form and progress, and bring every index in line. Return its new revision.

    The change holds only if the stored ticket still has `ticket.revision`, whose index entry was `before`.
    """
    name = TicketName(project, ticket.id)
    keys = fleet_keys.of_project(project)
    revision = ticket.revision + 1
    expect_revision(change, name, ticket.revision)
    keys.revisions.put(change, {ticket.id: revision})
    keys.tickets.put(change, {ticket.id: ticket.public})
    keys.progress.put(change, {ticket.id: ticket.progress})
    change._write("PUBLISH", CHANGES_CHANNEL, str(name))
    _update_indexes(change, name, before, after)
    return revision


def delete(store: Store, change: Change, project: str, ids: Collection[str]) -> None:
    """Delete tickets that have ended, with all that is kept about them but their packs."""
    if not ids:
        return
    keys = fleet_keys.of_project(project)
    for column in (keys.specs, keys.tickets, keys.progress, keys.revisions):
        column.drop(change, ids)
    drop_details(change, project, ids)
    for ticket_id in ids:
        keys.followers(ticket_id).clear(change)
    deleted = set(ids)
    last_done = keys.last_done.all(store)
    keys.last_done.drop(change, [workspace for workspace in last_done if last_done[workspace] in deleted])


def topic(name: TicketName) -> str:
    """Return the topic that wakes the ticket's task while it is parked."""
    return f"fleet:ticket:{name}"


# Indexes


def _update_indexes(change: Change, name: TicketName, before: IndexEntry, after: IndexEntry) -> None:
    old = _memberships(name, before)
    new = _memberships(name, after)
    for index, member in new - old:
        index.add(change, [member])
    for index, member in old - new:
        index.drop(change, [member])
    if new != old and after.placed_on and not after.has_slot:
        scheduling.wake_dispatcher(change)  # another ticket can have the slot
    if after.phase != before.phase:
        rests.count_move(change, after.batch)
    if after.tokens != before.tokens:
        fleet_keys.of_batch(after.batch).head.add(change, "tokens", after.tokens - before.tokens)
    if after.metered != before.metered:
        for line, gained in metering.since(before.metered, after.metered).items():
            fleet_keys.of_batch(after.batch).metered.add(change, line, gained)


def _memberships(name: TicketName, entry: IndexEntry) -> set[tuple[Members, str]]:
    """Return each set that lists the ticket, with the text under which it does."""
    memberships = set()
    if entry.blocked:
        memberships.add((fleet_keys.BLOCKED, str(name)))
    if entry.placed_on:
        node = fleet_keys.of_node(entry.placed_on)
        memberships.add((node.placed, str(name)))
        if entry.has_slot:
            memberships.add((node.slots, str(name)))
            memberships.add((fleet_keys.of_batch(entry.batch).slots, name.id))
    return memberships


def blocked(store: Store) -> list[TicketName]:
    """Return the blocked tickets of all projects, sorted by name."""
    return [TicketName.parse(text) for text in fleet_keys.BLOCKED.all(store)]


def count_blocked(store: Store) -> int:
    return fleet_keys.BLOCKED.size(store)


def placed_on(store: Store, node: str) -> list[TicketName]:
    """Return the tickets that have a task on the node."""
    return [TicketName.parse(text) for text in fleet_keys.of_node(node).placed.all(store)]


def count_slots_on(store: Store, node: str) -> int:
    """Count the tickets that use a part of the node's capacity."""
    return fleet_keys.of_node(node).slots.size(store)


def count_blocked_on(store: Store, node: str) -> int:
    """Count the tickets that have a task on the node but no slot, because they are blocked."""
    return fleet_keys.of_node(node).placed.size(store) - count_slots_on(store, node)


def count_slots_of(store: Store, batch_id: str) -> int:
    """Count the tickets that use a part of the batch's concurrency."""
    return fleet_keys.of_batch(batch_id).slots.size(store)


def with_slots(store: Store, batch_id: str) -> list[str]:
    """Return the ids of the tickets that use a part of the batch's concurrency."""
    return fleet_keys.of_batch(batch_id).slots.all(store)


def last_done_in(store: Store, project: str, workspace: str) -> str | None:
    """Return the id of the last ticket that was done in a workspace that tickets share."""
    return fleet_keys.of_project(project).last_done.get(store, workspace)


def put_last_done(change: Change, name: TicketName, workspace: str) -> None:
    fleet_keys.of_project(name.project).last_done.put(change, {workspace: name.id})


# Details: a ticket's diff, the output of its last check, and its last review


def put_detail(change: Change, project: str, ticket_id: str, kind: blobs.TicketText, text: str) -> None:
    blobs.write(change, blobs.ticket_text(project, ticket_id, kind), text)


def details(store: Store, project: str, ticket_id: str, *kinds: blobs.TicketText) -> list[str | None]:
    """Return the ticket's detail of each kind, or None where it has none."""
    return blobs.read_many(store, [blobs.ticket_text(project, ticket_id, kind) for kind in kinds])


def detail_ends(store: Store, project: str, kinds: Mapping[str, blobs.TicketText], size: int) -> dict[str, str]:
    """Return the last `size` bytes of one detail of each ticket. `kinds` names that detail, by the ticket's id."""
    wanted = [blobs.ticket_text(project, ticket_id, kind) for ticket_id, kind in kinds.items()]
    return dict(zip(kinds, blobs.read_ends(store, wanted, size), strict=True))


def drop_detail(change: Change, name: TicketName, kind: blobs.TicketText) -> None:
    blobs.delete(change, [blobs.ticket_text(name.project, name.id, kind)])


def put_conversation(change: Change, name: TicketName, lines: bytes) -> None:
    """Keep the whole transcript of a ticket that leaves its node, so that any node can go on with it."""
    put_detail(change, name.project, name.id, "conversation", _compress(lines))


def conversation(store: Store, name: TicketName) -> bytes | None:
    [stored] = details(store, name.project, name.id, "conversation")
    if stored is None:
        return None
    return _decompress(stored)


def drop_details(change: Change, project: str, ids: Collection[str]) -> None:
    for kind in blobs.TICKET_TEXTS:
        blobs.delete(change, [blobs.ticket_text(project, ticket_id, kind) for ticket_id in ids])


# Packs: commits on their way to another clone of the project


def put_pack(change: Change, project: str, commit: str, document: str, needs: Iterable[str]) -> None:
    """Store a commit's pack. `needs` are the commits that a clone must have to use it."""
    blobs.write(change, blobs.pack(project, commit), document)
    fleet_keys.of_project(project).pack_needs.put(change, {commit: " ".join(needs)})


def pack(store: Store, project: str, commit: str) -> str | None:
    return blobs.read(store, blobs.pack(project, commit))


def pack_needs(store: Store, project: str) -> dict[str, list[str]]:
    """Return each commit that has a pack, with the commits that this pack needs."""
    stored = fleet_keys.of_project(project).pack_needs.all(store)
    return {commit: needs.split() for commit, needs in stored.items()}


def drop_packs(change: Change, project: str, commits: Collection[str]) -> None:
    fleet_keys.of_project(project).pack_needs.drop(change, commits)
    blobs.delete(change, [blobs.pack(project, commit) for commit in commits])


# Checkpoints: what another node needs to go on with a running ticket


def put_checkpoint_pack(change: Change, name: TicketName, commit: str, document: str) -> None:
    blobs.write(change, blobs.checkpoint_pack(name.project, name.id, commit), document)


def checkpoint_pack(store: Store, name: TicketName, commit: str) -> str | None:
    return blobs.read(store, blobs.checkpoint_pack(name.project, name.id, commit))


def put_transcript_piece(change: Change, project: str, ticket_id: str, number: int, lines: bytes) -> None:
    """Add the next lines of the agent's transcript to the ticket's checkpoint. Pieces count from 0."""
    blobs.write(change, blobs.checkpoint_piece(project, ticket_id, number), _compress(lines))


def transcript(store: Store, project: str, ticket_id: str, pieces: int) -> bytes:
    """Return the first `pieces` pieces of the transcript in the ticket's checkpoint, joined."""
    wanted = [blobs.checkpoint_piece(project, ticket_id, number) for number in range(pieces)]
    stored = blobs.read_many(store, wanted)
    return b"".join(_decompress(piece or "") for piece in stored)


def drop_checkpoint(change: Change, name: TicketName) -> None:
    blobs.delete_checkpoint(change, name.project, name.id)


def _compress(lines: bytes) -> str:
    return base64.b64encode(zlib.compress(lines)).decode()


def _decompress(stored: str) -> bytes:
    return zlib.decompress(base64.b64decode(stored))
