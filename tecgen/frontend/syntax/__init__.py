"""Python's own control flow on traced values.

``rewriting`` turns each statement of a function into a call of ``statements``. On concrete values
that does just what Python does. On traced ones it follows every way that some item may take, and
joins them again.
"""
