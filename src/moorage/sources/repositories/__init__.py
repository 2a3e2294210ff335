"""Argo CD and Flux repositories, translated into a Project."""
