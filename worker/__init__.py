"""Retinue's processes and commands. Nothing here is public, and nothing imports it."""
