"""Everything that Pomelo knows about agent CLIs. No other package knows one by name.

`cli.AgentCli` is what can be asked about an agent CLI without running a session, and `conversation.Conversation`
is one running session of it. Each agent CLI has a folder that implements both, and `registry` finds it by name.
"""
