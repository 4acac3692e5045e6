"""Markdown scenarios: reading them, running an agent against twins, scoring and reporting."""
