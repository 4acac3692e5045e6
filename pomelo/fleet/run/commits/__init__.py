"""Making a ticket's work a commit, and putting that on its branch."""
