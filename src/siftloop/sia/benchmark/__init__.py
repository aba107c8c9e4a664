"""SIA task folders: public data for the agent, and private labels for an evaluator."""
