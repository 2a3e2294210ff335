"""A project as it is in the working tree, and as it was at the merge base."""
