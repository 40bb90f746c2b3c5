"""The HTTP gateway. It keeps no state, so any number may run."""
