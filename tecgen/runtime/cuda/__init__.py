"""Runs compiled programs on an NVIDIA GPU, through the driver, with no part of TVM."""
