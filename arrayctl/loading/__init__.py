"""Loads shards into training: `ShardDataset` and `BatchLoader`."""
