"""The data model: dtypes, lazy arrays, columns and datasets."""
