"""Chooses a loop nest for each stage from its structure. Choosing never needs the compiler."""
