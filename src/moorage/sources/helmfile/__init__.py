"""From the output of `helmfile build` to a project file."""
