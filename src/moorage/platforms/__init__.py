"""What a kind of cluster needs changed before the first write. One file a platform."""
