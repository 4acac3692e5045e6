"""The Redis keys, queues and channels of sessions, workspaces, nodes and jobs.

    pom:format                       string  the version of this layout
    pom:probe                        string  written to learn whether Redis still takes changes; expires
    pom:nodes                        hash    name -> Node, renewed by its host
    pom:nodes:seen                   hash    name -> the time of its last heartbeat
    pom:nodes:since                  string  the time of the first heartbeat after all nodes were silent
    pom:nodes:draining               set     names
    pom:node:N:applied               string  the last journal entry of N's host that is stored
    pom:node:N:live                  set     P:W:R of the sessions that run on N
    pom:projects                     set     project ids
    pom:project:P:folders            hash    node -> the project's folder there
    pom:project:P:policies           hash    node -> none, ready or missing
    pom:project:P:workspaces         hash    name -> Workspace
    pom:project:P:paths              hash    node:path -> the name of the workspace there
    pom:ws:P:W                       hash    epoch (raised when it moves), seq (of its last event)
    pom:ws:P:W:events                stream  the last 100,000 events, with ids seq-0; also their channel
    pom:ws:P:W:sessions              hash    role -> Session
    pom:ws:P:W:past                  hash    session id -> a Session whose role has a newer conversation
    pom:turns:H                      hash    n -> Turn without items, n:count, n:i -> item, n:send -> send id
    pom:live:H:n                     list    the text of turn n as it was displayed; expires
    pom:queue:P:W:R                  list    ids of queued sends, oldest first
    pom:rate:P:W:R                   string  times of that agent's sends in the last hour; expires
    pom:send:ID                      string  Send; expires once settled, unless it has a key
    pom:parcel:ID                    string  a file on its way from one node to another; expires
    pom:job:ID                       hash    an unfinished task: message, queue, state, owner, topics, abandoned
    pom:jobs                         zset    task id -> when its claim lapses or its wait times out
    pom:topic:T                      set     ids of the tasks that are parked on T
    celery-task-meta-ID              string  Celery's result; also its channel

A workspace name is a git branch name, so it holds no colon. `commit.lua` builds the job and topic keys itself.
"""

from pomelo.core.records import Address

FORMAT = "pom:format"
PROBE = "pom:probe"
NODES = "pom:nodes"
NODES_SEEN = "pom:nodes:seen"
NODES_SINCE = "pom:nodes:since"
NODES_DRAINING = "pom:nodes:draining"
PROJECTS = "pom:projects"
JOBS = "pom:jobs"
SHARED_QUEUE = "pomelo"
ALL_EVENTS = "pom:ws:*:events"


def node_queue(node: str) -> str:
    return f"pomelo.{node}"


def slow_queue(node: str) -> str:
    """For checkouts, set-up, checks and scenario runs, which must not hold up sends."""
    return f"pomelo.{node}.slow"


def node(name: str, part: str) -> str:
    return f"pom:node:{name}:{part}"


def project(project_id: str, part: str) -> str:
    return f"pom:project:{project_id}:{part}"


def workspace(project_id: str, name: str, part: str = "") -> str:
    return f"pom:ws:{project_id}:{name}" + (part and f":{part}")


def sessions(address: Address) -> str:
    return workspace(address.project, address.workspace, "sessions")


def turns(history: str) -> str:
    return f"pom:turns:{history}"


def live(history: str, turn: int) -> str:
    return f"pom:live:{history}:{turn}"


def queue(address: Address) -> str:
    return f"pom:queue:{address.key}"


def rate(address: Address) -> str:
    return f"pom:rate:{address.key}"


def send(send_id: str) -> str:
    return f"pom:send:{send_id}"


def transfer(transfer_id: str) -> str:
    return f"pom:parcel:{transfer_id}"


def fleet_project(project_id: str, part: str) -> str:
    return f"pom:fleet:project:{project_id}:{part}"


def checkpoint(project_id: str, ticket: str) -> str:
    return fleet_project(project_id, f"checkpoint:{ticket}")


def scenario_batch(batch: str, part: str = "") -> str:
    return f"pom:scenario:{batch}" + (part and f":{part}")


def job(task_id: str) -> str:
    return f"pom:job:{task_id}"


def result(task_id: str) -> str:
    return f"celery-task-meta-{task_id}"


def terminals(node_name: str) -> str:
    """The channel on which a host hears its viewers."""
    return node(node_name, "terminals")


def viewer(viewer_id: str) -> str:
    """The channel on which one viewer gets the terminal."""
    return f"pom:viewer:{viewer_id}"
