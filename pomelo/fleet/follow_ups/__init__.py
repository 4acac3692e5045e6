"""The pushes and commands that run after a ticket or a batch has reached a state."""
