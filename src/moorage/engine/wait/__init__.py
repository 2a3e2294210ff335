"""Watching objects until they are ready, and saying why they are not."""
