"""The whole system on one machine: `dev` and `demo`."""
