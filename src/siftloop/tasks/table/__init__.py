"""Tasks that are rows of a table: an input, and a way to grade what the agent prints."""
