"""From what is desired and what was observed to a plan. No I/O."""
