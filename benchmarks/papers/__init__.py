"""The experiments of Arias, Gámez and Puerta (2018) and Pickens (2019). docs/papers.md has the results."""
