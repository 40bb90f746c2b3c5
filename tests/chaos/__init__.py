"""`make chaos`: every kind of team on real processes, under faults, with an independent checker."""
