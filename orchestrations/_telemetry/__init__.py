"""Traces of runs. Only `traces` needs OpenTelemetry."""
