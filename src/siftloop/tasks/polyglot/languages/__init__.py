"""How each language's exercises are built and tested."""
