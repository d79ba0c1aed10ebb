"""From a call on arrays to its kernel: dispatch, plans and ``jit``."""
