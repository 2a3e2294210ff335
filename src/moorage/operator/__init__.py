"""The operator: the engine, driven by Install resources."""
