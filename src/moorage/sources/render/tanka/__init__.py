"""Tanka environments, without Tanka."""
