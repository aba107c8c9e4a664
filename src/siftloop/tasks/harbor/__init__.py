"""Task folders in the Harbor format, as in Terminal-Bench 2."""
