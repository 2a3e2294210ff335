# In this folder, `moorage apply` needs no arguments.
name: web
sources:
  - overlays/production
