"""The report page, as a file or live on loopback."""
