"""Tickets and their batches."""
