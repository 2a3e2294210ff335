"""The stand-ins that only a permissive sandbox has. Each goes by a general rule, and says what it pretended."""
