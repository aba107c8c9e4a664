"""Searches on made-up worlds and recorded outcomes, with the real engine and the real strategies."""
