"""The scorer of the default model: three heads over the same tables, and a pool that weighs them."""
