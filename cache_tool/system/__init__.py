"""The machine and its files: hardware, threads, locks and Zarr arrays."""
