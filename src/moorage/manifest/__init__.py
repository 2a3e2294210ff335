"""Definitions as data: identity, the immutable Manifest, transforms and lint rules. No I/O."""
