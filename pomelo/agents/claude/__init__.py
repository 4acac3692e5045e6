"""Claude Code: launching it, typing to it, its dialogs, hooks and transcript."""
