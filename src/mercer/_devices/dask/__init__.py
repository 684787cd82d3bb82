"""The Gram operator, blocks of rows and a pool of workers on a Dask cluster."""
