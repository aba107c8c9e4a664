"""Tasks that are commits of a repository, graded by its own tests."""
