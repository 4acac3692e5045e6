"""Talking to the API: `transport.py` for the command line, and `Client` on top of it for programs."""
