"""The public functions, one in each file, and the parsing of their inputs, outputs and options."""
