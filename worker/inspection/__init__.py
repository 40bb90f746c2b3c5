"""What `retinue workers`, `dead-letters` and `doctor` find and print."""
