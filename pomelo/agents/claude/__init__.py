"""Claude Code. `cli.ClaudeCode` is the way in; nothing outside `pomelo.agents` imports this package."""
