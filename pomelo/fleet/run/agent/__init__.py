"""A ticket's sessions: starting them, getting an answer from one, and reading what they did."""
