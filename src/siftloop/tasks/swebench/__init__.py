"""SWE-bench records, run in their images and graded by the official package."""
