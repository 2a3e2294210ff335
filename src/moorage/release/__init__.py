"""What moorage stores in a cluster: inventory, revisions and the lock."""
