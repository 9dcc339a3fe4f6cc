"""The public functions, a folder for each family: its API, its two engines and its gradient."""
