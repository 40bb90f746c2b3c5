"""Runs, in layers. `hosting` uses `client` and `manager`, which share only what is in `stored`."""
