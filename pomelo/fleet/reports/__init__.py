"""The report of a batch: what has come of its tickets, sorted by what a person has to do about them."""
