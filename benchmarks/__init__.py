"""`make bench`: Retinue and its peers, measured side by side."""
