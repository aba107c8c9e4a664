"""The bundled example: a plain agent, small coding tasks, and a scripted stand-in for a model."""
