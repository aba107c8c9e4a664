"""A search as SIA's users know it: generations, recordings, figures and manuscript variables."""
