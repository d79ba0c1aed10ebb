"""The operators, one family a file. Each is its contract, its checks and its formula."""

from tecgen.ops import methods  # noqa: F401  (gives Tensor its methods)
