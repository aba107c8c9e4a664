"""What a run folder holds: the journal, traces and the git archive of candidates."""
