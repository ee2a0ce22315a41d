"""Casts: the rules, the kernel that applies them on any device, and which arrays they apply to."""
