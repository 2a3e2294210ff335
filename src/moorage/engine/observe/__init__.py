"""The reads and dry-runs that planning needs. Nothing here writes."""
