"""A fake agent CLI for Pomelo's own tests. It has no screen and no hooks, and starts in a few hundredths of a second.

- `program.py` is the process that a session runs. It does what the scripted model of `pomelo.testing` tells it to.
- `cli.py` implements `AgentCli`, and `conversation.py` implements `Conversation`.

It is added as another package's agent CLI would be: by the entry point in the `.dist-info` folder beside this one.
Only a process that has their parent folder on its path finds it. `tests/agents/fake_stack.py` makes such a stack.

Its tools are Bash, Read, Write, Edit and AskUserQuestion, with Claude Code's arguments, so one script serves both.
It can also call Pomelo's own MCP tools, as `mcp__pom__NAME`, but those of no other server. It has no subagents, no
slash commands and no project rules, and never retries a failed request.
"""
