"""The loop that keeps slots full, the ledger and the verdict."""
