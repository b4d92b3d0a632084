"""Learning a batch that is counted elsewhere, as on Spark."""
