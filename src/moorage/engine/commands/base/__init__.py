"""`diff --base`: what the working tree changes since a commit, with no cluster."""
