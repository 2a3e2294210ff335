"""The pins of the remote sources of a project: making them, finding newer ones, and promoting them."""
