"""The zip container, which .npz and .pt share."""
