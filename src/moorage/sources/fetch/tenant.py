"""What the operator lends to a confined source."""

from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.project.sources import SecretValue


class Tenant(Fetcher):
    """An Install's fetcher, which also carries its age key and the values to hide wherever they land."""

    age_key = ""
    secrets = frozenset[SecretValue]()
