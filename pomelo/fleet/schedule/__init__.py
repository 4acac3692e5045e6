"""Deciding which ticket runs when and on which node."""
