"""A script that stands in for a model: as coder, improver and judge.

Each reply is a function of the request alone. It keeps no state, and knows no candidate and no score.
"""
