"""Projects, their configuration, and the git worktrees that agents work in."""
