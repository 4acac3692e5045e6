"""All that Pomelo does with git. Nothing here knows of sessions or Redis.

- Running git and reading a repository: `git`.
- Checkouts: `worktrees` adds and removes one, `clones` builds a private clone, and `submodules` fills either.
  `repairs` clears away what a git that was killed has left.
- Commits: `staging` reads a checkout's work into an index of its own, and `snapshots` commits, merges and compares.
- An agent's work: `captures` reads it as a commit's tree and parents, `flaws` says what keeps it from being committed,
  and `authorship` tells the agent's commits from those of others.
- Conflicts: `merges` begins a merge in a checkout, and `resolutions` judges what has been made of it.
- Landing: `squashes` puts a branch's work onto a tip as one commit, and `branches` moves a branch that people use.
  `housekeeping` packs the objects that this leaves.
- Commits between machines: `remotes` fetches and pushes; `packs` needs no remote, with `lfs` for large files and `wire`
  for the model that travels.
- The scan for secrets: `credentials` finds those of a copied file, and `copies` searches commits for them.

A `repo` is the user's repository, and a `checkout` is any folder with files checked out, which may be the repository.
"""
