"""The command line. Each command loads only its own module, and that loads what is heavy on demand."""
