"""Charts, rendered by the real Helm."""
