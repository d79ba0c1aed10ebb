"""Tracing and dispatch: from a Python call to a kernel that runs."""
