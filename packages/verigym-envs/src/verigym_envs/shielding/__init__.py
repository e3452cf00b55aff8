"""Shields: the actions that keep an agent safe, the risk that remains, and their wrappers."""
