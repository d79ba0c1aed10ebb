"""The operators, one family a file. Each is its contract, its checks and its formula."""

from tecgen.ops import large_on_gpu, methods, pullbacks  # noqa: F401  (they register what they define)
