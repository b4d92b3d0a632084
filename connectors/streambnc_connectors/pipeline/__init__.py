"""The loop that every command shares: source, stages, sink and checkpoints."""
