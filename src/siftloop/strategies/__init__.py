"""Strategies: each decides what to buy next, and does no I/O."""
