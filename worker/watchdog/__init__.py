"""A small process beside each host, which keeps its leases while none of its threads can run."""
