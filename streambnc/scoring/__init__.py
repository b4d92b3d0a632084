"""Networks and counts to probabilities."""
