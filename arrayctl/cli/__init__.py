"""The command line: a thin layer over the public functions, each of which is imported only when it runs."""
