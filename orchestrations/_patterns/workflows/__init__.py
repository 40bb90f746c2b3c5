"""Workflows: an async function as a pattern. It is replayed from its record wherever it is not still running."""
