"""YAML and JSON text, read as kubectl reads it, and written so that every reader agrees."""
