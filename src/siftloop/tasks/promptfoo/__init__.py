"""promptfoo's tests, from its configuration or a file of tests, graded by their own assertions."""
