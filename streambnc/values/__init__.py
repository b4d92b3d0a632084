"""How raw values become a model's: one reading for rows, frames, files, topics and requests."""
