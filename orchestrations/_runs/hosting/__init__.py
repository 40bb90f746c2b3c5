"""Putting an app's agents and managers on a runtime."""
