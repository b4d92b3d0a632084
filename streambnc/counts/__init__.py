"""Count tables, the replay buffer and the kernels that fill them."""
