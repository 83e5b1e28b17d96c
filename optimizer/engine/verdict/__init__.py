"""Whether a candidate is better: the splits, the final test and its interval."""
