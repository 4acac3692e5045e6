"""All that Pomelo does with git. Nothing here knows of tickets, sessions or Redis.

- Running git and reading a repository: `git`.
- Checkouts: `worktrees` adds and removes one, `clones` builds a private clone, and `submodules` fills either.
- Commits: `staging` reads a checkout's work into an index of its own, and `snapshots` commits, merges and compares.
- Commits between machines: `packs`, with `lfs` for large files and `wire` for the model that travels.
- The scan for secrets: `credentials` finds those of a copied file, and `copies` searches commits for them.

A `repo` is the user's repository, and a `checkout` is any folder with files checked out, which may be the repository.
"""
