"""The process that holds the terminals. It alone changes its sessions, so it needs no locks in Redis."""
