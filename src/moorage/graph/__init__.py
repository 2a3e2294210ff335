"""What waits for what, and why. No I/O."""
