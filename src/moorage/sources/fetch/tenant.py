"""What the operator lends to a confined source."""

from moorage.sources.fetch.fetcher import Fetcher


class Tenant(Fetcher):
    """An Install's fetcher, which also carries its age key."""

    age_key = ""
