"""Calls on Dask arrays, which run later, block by block. Only `detection` works without Dask."""
