"""What users' functions meet. Each room imports only those before it:

``tensors``, ``tracing``, ``calls``, ``transforms``, ``interop``.
"""
