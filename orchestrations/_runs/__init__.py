"""Runs: the manager and member actors, what they store, and the client that reads it."""
