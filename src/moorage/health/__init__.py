"""From a live object to its state and the reason. No I/O."""
