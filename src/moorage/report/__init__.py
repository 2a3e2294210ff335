"""Events and results as terminal text, JSON, Markdown and HTML."""
