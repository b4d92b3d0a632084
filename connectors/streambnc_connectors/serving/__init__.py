"""Predictions over HTTP. `streambnc serve` is the way in."""
