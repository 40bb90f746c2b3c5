"""Patterns: small state machines that say who speaks next."""
