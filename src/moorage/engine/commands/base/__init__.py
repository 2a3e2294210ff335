"""Comparing two sides of a project with no cluster: `diff --base`, `diff --envs` and `promote`."""
