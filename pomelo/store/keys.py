"""Every Redis key, with its type and meaning.

In the names, P is a project, W a workspace, R a role, N a node, C a conversation, B a batch, T a ticket and n a number.
A workspace's name is a git branch name, so it holds no colon. A capitalised word such as Session is that model as JSON.
A key marked (blob) holds large values, which are reached through `blobs.py`.

The stack
    pom:format                        string  the version of this layout
    pom:probe                         string  written to learn whether Redis still takes changes; expires
    pom:metrics                       hash    JSON of [name, labels] -> a count that all nodes share
    pom:link:NONCE                    string  a sign-in link that was used; expires
    pom:parcel:ID                     string  a file on its way from one node to another (transfers.py); expires

Nodes
    pom:nodes                         hash    N -> Node, renewed by its host
    pom:nodes:seen                    hash    N -> the time of its last heartbeat
    pom:nodes:since                   string  the time of the first heartbeat after all nodes were silent
    pom:nodes:draining                set     the nodes that take no new work
    pom:node:N:applied                string  the number of the last entry of N's journal that is stored
    pom:node:N:live                   set     P:W:R of the sessions that run on N

Projects and workspaces
    pom:projects                      set     every P
    pom:project:P:folders             hash    N -> the project's folder there
    pom:project:P:policies            hash    N -> none, ready or missing
    pom:project:P:workspaces          hash    W -> Workspace
    pom:project:P:paths               hash    N:path -> the workspace whose worktree is there
    pom:ws:P:W                        hash    epoch (raised when it moves), seq (of its last event)
    pom:ws:P:W:events                 stream  its last 100,000 events, with ids seq-0

Sessions
    pom:ws:P:W:sessions               hash    R -> Session
    pom:ws:P:W:past                   hash    session id -> a Session whose role has a newer conversation
    pom:turns:C                       hash    n -> Turn without items, n:count -> how many it has, n:i -> item (blob),
                                              n:send -> the id of its send, if that has a key
    pom:live:C:n                      list    the text of turn n as it was displayed; expires
    pom:queue:P:W:R                   list    the ids of queued sends, oldest first
    pom:rate:P:W:R                    string  the times of that agent's sends in the last hour; expires
    pom:send:ID                       string  Send; expires once settled, unless it has a key
    pom:overview:ended                zset    P:W:R -> when it ended, for the sessions that ended last
    pom:overview:deaths               zset    the same for those that nobody stopped, until resumed or dismissed

Tasks. `commit.lua` builds these keys too.
    pom:job:ID                        hash    an unfinished task: message, queue, state (queued, running or parked),
                                              owner (the worker that last ran it), topics, abandoned, revoke
    pom:jobs                          zset    task id -> when its claim lapses or its wait times out
    pom:topic:TOPIC                   set     the ids of the tasks that are parked on it
    pom:history                       stream  the last tasks that ended, each as a Celery event (queue/task_log.py)
    pomelo, pomelo.N, pomelo.N.slow   list    Celery's queues of messages (queue/queues.py)
    celery-task-meta-ID               string  Celery's result of a task; expires
    unacked*, _kombu.*                        kombu's own, which Pomelo does not touch

Fleets. `fleet_keys.py` builds these keys, but for the blobs.
    pom:fleet:batches                 zset    B -> when it was last submitted
    pom:fleet:active                  set     the batches that the dispatcher looks after
    pom:fleet:blocked                 set     P:T of the tickets that wait for a person
    pom:fleet:ended                   zset    P:T -> when it ended, until the dispatcher has dealt with its end
    pom:fleet:pauses                  hash    what is paused (the model, a node's login, ...) -> Pause
    pom:fleet:dispatcher              hash    task (its id), pokes (how often it was asked to look again)
    pom:fleet:lock                    string  held by whoever changes the queues; expires
    pom:fleet:node:N:placed           set     P:T of the tickets that have a task on N
    pom:fleet:node:N:slots            set     those of them that wait for nobody
    pom:fleet:batch:B                 hash    batch (Batch), tickets (their ids), tokens, restrictions:N; and of its
                                              landing queue: queue (QueueState), lander (its task and node), pokes,
                                              pauses_from (the pokes at a person's last call);
                                              and for `on_settled` (rests.py): moves, rested, mover
    pom:fleet:batch:B:metered         hash    its tokens, by all that decides their price (see core.metering)
    pom:fleet:batch:B:open            set     its tickets whose end the dispatcher has not seen
    pom:fleet:batch:B:ready           zset    T -> rank, for those that only lack a slot
    pom:fleet:batch:B:later           zset    T -> when it is ready again
    pom:fleet:batch:B:slots           set     those that count against its concurrency
    pom:fleet:batch:B:landing         zset    T -> when it finished, for those that wait to land
    pom:fleet:batch:B:errands         hash    id -> a FollowUp that is pending or has failed
    pom:fleet:project:P:batches       zset    B -> when it was last submitted
    pom:fleet:project:P:specs         hash    T -> Spec
    pom:fleet:project:P:tickets       hash    T -> Ticket, as `status` shows it
    pom:fleet:project:P:work          hash    T -> its progress
    pom:fleet:project:P:revisions     hash    T -> how often the last two have changed
    pom:fleet:project:P:details       hash    diff:T, output:T, review:T and conversation:T -> text (blob)
    pom:fleet:project:P:holders       hash    W -> the ticket that may work there now
    pom:fleet:project:P:tips          hash    W -> the last ticket that was done there
    pom:fleet:project:P:packs         hash    commit -> Pack, where commits must reach another clone (blob)
    pom:fleet:project:P:needs         hash    commit -> the `needs` of its pack
    pom:fleet:project:P:line:W        zset    T -> rank, for those that wait for the workspace
    pom:fleet:project:P:awaits:T      set     the tickets that T follows and that are not done
    pom:fleet:project:P:followers:T   set     the tickets that follow T
    pom:fleet:project:P:checkpoint:T  hash    commit -> Pack, n -> a piece of its conversation; until T ends (blob)

Batches of scenarios
    pom:scenario:batches              zset    B -> when it was submitted
    pom:scenario:B                    hash    spec (Batch), state, created, stopped, node, cwd, folder, titles, agent,
                                              model, planned, pass, fail, error, vault (a reference), overseer (a task)
    pom:scenario:B:waiting            list    the indexes of the runs that have no task yet
    pom:scenario:B:holds              hash    index -> the Hold of a run that has a task
    pom:scenario:B:results            list    RunResults, in the order in which they ended
    pom:scenario:B:parcels            hash    index -> a result with its artifacts, for the batch's node (blob)
    pom:scenario:B:declined           hash    N -> why it cannot run B

Channels of pub/sub. In a database other than 0, each but Celery's begins with `dbNUMBER:`.
    pom:ws:P:W:events                 each event of the workspace, and live text
    pom:node:N:terminals              what viewers tell N's host (terminals.py)
    pom:viewer:ID                     a terminal's output and status, for one viewer
    pom:fleet:changed                 P:T at each change of a ticket
    pom:fleet:batch:B                 a message at each change of the batch
    pom:scenario:B                    a message at each result, and at the batch's end
    pom:hub                           nothing; it keeps a Hub's connection subscribed
    celery-task-meta-ID               a task's result
"""

from pomelo.core.records import Address

FORMAT = "pom:format"
PROBE = "pom:probe"
METRICS = "pom:metrics"
NODES = "pom:nodes"
NODES_SEEN = "pom:nodes:seen"
NODES_SINCE = "pom:nodes:since"
NODES_DRAINING = "pom:nodes:draining"
PROJECTS = "pom:projects"
ENDED = "pom:overview:ended"
DEATHS = "pom:overview:deaths"
JOBS = "pom:jobs"
TASK_LOG = "pom:history"
SCENARIO_BATCHES = "pom:scenario:batches"


def used_link(nonce: str) -> str:
    return f"pom:link:{nonce}"


def transfer(transfer_id: str) -> str:
    return f"pom:parcel:{transfer_id}"


def node(name: str, part: str) -> str:
    return f"pom:node:{name}:{part}"


def project(project_id: str, part: str) -> str:
    return f"pom:project:{project_id}:{part}"


def workspace(project_id: str, name: str, part: str = "") -> str:
    return _with_part(f"pom:ws:{project_id}:{name}", part)


def sessions(address: Address) -> str:
    return workspace(address.project, address.workspace, "sessions")


def turns(conversation_id: str) -> str:
    return f"pom:turns:{conversation_id}"


def live(conversation_id: str, turn: int) -> str:
    return f"pom:live:{conversation_id}:{turn}"


def queue(address: Address) -> str:
    return f"pom:queue:{address.key}"


def rate(address: Address) -> str:
    return f"pom:rate:{address.key}"


def send(send_id: str) -> str:
    return f"pom:send:{send_id}"


def job(task_id: str) -> str:
    return f"pom:job:{task_id}"


def result(task_id: str) -> str:
    return f"celery-task-meta-{task_id}"


def fleet_project(project_id: str, part: str) -> str:
    return f"pom:fleet:project:{project_id}:{part}"


def checkpoint(project_id: str, ticket: str) -> str:
    return fleet_project(project_id, f"checkpoint:{ticket}")


def scenario_batch(batch: str, part: str = "") -> str:
    return _with_part(f"pom:scenario:{batch}", part)


def _with_part(key: str, part: str) -> str:
    if part:
        return f"{key}:{part}"
    return key
