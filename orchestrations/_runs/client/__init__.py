"""Submitting, reading and steering runs, with none of an app's code."""
