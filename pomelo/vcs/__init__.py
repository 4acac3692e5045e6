"""Git: repositories, checkouts, snapshots, packs and the scan for secrets."""
