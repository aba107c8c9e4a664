"""The metering proxy that is a sandbox's one way out."""
