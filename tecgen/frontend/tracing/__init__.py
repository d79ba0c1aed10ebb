"""Runs a function on tensors to get its program, and tells when that program is stale."""
