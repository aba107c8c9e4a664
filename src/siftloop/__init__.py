"""Search for a better agent within a dollar budget, and get an honest held-out verdict."""
