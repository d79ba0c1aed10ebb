"""Ahead-of-time modules: writing them, and calling them from Python without the compiler."""
