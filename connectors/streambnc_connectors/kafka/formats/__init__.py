"""From a message's bytes to the JSON object that it stands for, so that every format gives the same row."""
