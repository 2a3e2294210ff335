"""The platforms that come with moorage. Each module here has a `platform` of the same name."""
