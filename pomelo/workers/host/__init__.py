"""The process that runs a node's sessions. It alone changes them, so it needs no locks in Redis.

It knows no agent CLI by name, and drives each through `agents/conversation.py`.

| File | Holds |
|---|---|
| `operations` | the calls of the node's workers and its API |
| `registry`, `running`, `lifetime` | the sessions that run, the state of one, and how that one ends |
| `starts`, `launcher` | which conversation a start gets, and starting its process |
| `sends`, `delivery` | admitting and queueing sends, and passing one on exactly once |
| `events` | what a conversation's reports do to its session |
| `permissions`, `session_policy`, `answers` | deciding tool calls, and answering requests |
| `deaths`, `orphans`, `recovery` | ending a session, its leftover processes, and those of a host that crashed |
| `journal`, `lease` | getting changes to Redis, and the node's heartbeat |
| `listener`, `mcp_relay`, `viewers` | the agents' hooks, their MCP calls, and people who attach |
"""
