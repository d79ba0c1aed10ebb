"""The same stages and algorithms as CUDA kernels, in which a value has one lane."""
