"""The steps of a ticket. Each takes a `TicketRun`, does something that is safe to do twice, and returns a `Result`."""
