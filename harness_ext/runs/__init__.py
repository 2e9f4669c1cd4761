"""A run's record: its replies, its signature, and its files on disk."""
