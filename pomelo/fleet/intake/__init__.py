"""Reading a file of tickets, and storing it as a batch."""
