"""Isolation for everything that a model wrote."""
