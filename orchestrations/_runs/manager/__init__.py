"""The manager's side of a run. Each of its turns first decides, and then stores what it decided."""
