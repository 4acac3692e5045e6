"""What Pomelo knows about each agent CLI, one folder for each."""
