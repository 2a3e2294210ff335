"""Flux: Kustomizations, HelmReleases and their sources, as releases."""
