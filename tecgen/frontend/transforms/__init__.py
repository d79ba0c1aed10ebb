"""``vmap``, the loops and the derivatives."""
