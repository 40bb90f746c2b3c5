"""`make chaos`: all five patterns on real processes, under faults, with an independent checker."""
