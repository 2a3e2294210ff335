"""Server-side apply: who manages which field, and the request that brings an object to its definition. No I/O."""
