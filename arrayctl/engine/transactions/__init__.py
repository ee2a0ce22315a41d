"""An output appears completely or not at all: it is written under a hidden name, and then renamed."""
