"""Raw values to small integer states."""
