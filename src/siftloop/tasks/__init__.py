"""Kinds of task set: how each is read, posed and graded."""
