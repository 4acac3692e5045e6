"""Pomelo runs coding agents as jobs."""

__version__ = "0.1.0"
