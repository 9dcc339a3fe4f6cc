"""Read and write .npy, Zarr and Parquet, and replace an output whole or not at all."""
