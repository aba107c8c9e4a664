"""Aider's Polyglot benchmark, and any set of exercises in its layout."""
