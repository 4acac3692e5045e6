"""The command line. Each command loads only its own module, and heavy imports wait until needed."""
