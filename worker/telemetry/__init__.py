"""Traces, metrics and health endpoints. Nothing here is loaded or run unless a setting asks for it."""

from .export import tracing

__all__ = ["tracing"]
