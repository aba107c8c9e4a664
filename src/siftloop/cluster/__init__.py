"""Sandboxes on the nodes of a Ray cluster. Only `driver` imports Ray, in a process of its own."""
