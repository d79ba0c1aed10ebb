"""Runs compiled kernels: arrays in and out, threads, caches, loading, LAPACK. Knows no IR."""
