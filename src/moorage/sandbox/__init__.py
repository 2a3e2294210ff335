"""A throwaway local control plane with a simulated node."""
