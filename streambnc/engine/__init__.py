"""The one engine behind every classifier."""
