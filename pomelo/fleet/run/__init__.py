"""The steps of a ticket on the node that runs it."""
