"""Observe, plan, execute. Emits typed events and prints nothing."""
