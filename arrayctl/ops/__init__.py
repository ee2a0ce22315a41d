"""The pipeline and its transforms, each of which wraps lazy arrays in other lazy arrays."""
