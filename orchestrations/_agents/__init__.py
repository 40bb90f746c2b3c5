"""Agents, and what one of them sees and can do in a turn."""
