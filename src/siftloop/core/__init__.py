"""Records, configuration, the fold, and the seams that every other layer meets at."""
