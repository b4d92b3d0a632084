"""Every compiled function. Nothing here imports the rest of streambnc, so these files key the cache."""
