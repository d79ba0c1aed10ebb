"""What a traced function handles: tensors with their views and writes, elements and numbers."""
