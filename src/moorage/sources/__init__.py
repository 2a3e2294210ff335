"""From files, URLs and renderers to a Manifest."""
