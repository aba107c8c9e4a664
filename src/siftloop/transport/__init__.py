"""Moving bytes between a sandbox, this process and other machines."""
