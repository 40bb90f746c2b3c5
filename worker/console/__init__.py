"""Runs on a terminal: following them, answering them, and reporting on them."""
