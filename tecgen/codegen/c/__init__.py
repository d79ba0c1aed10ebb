"""Portable C: the builder with one lane and one thread, and a printer for what it builds."""
