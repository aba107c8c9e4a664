"""Installing what an agent or a task needs: in a sandbox, once, and with no way into the host."""
