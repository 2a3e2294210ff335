"""Which of an Install's credentials each server is sent."""

import json

import pytest

from moorage.operator.credentials import Credentials
from moorage.operator.install import Git, Source
from moorage.sources.fetch.policy import Login, SshKey
from moorage.sources.fetch.remote import RemoteArtifact, RemoteChart, Repository

OWN, LISTED = Login(b"ann", b"own"), Login(b"ann", b"listed")
OWN_KEY, PROJECT_KEY = SshKey("own", ""), SshKey("project", "")
AUTHS = {host: {"username": "ann", "password": "listed"} for host in ("example.com", "example.org")}
CREDENTIALS = Credentials(
    Source(git=Git("https://example.com/shop")), OWN, OWN_KEY, json.dumps({"auths": AUTHS}).encode(), PROJECT_KEY
)


@pytest.mark.parametrize(
    ("remote", "login", "key"),
    [
        (Repository("https://example.com/shop"), OWN, OWN_KEY),
        (Repository("git@example.com:db.git"), None, PROJECT_KEY),
        (Repository("https://example.com/db"), OWN, PROJECT_KEY),
        (Repository("https://example.org/db"), LISTED, PROJECT_KEY),
        (Repository("ssh://example.org/db"), None, PROJECT_KEY),
        (Repository("https://example.org:8443/db"), None, PROJECT_KEY),
        (RemoteChart("db", "https://example.com/charts"), LISTED, None),
        (RemoteChart("oci://example.org/charts/db"), LISTED, None),
        (RemoteChart("db", "https://example.org.example.net"), None, None),
        (RemoteArtifact("oci://example.org/db", "latest"), LISTED, None),
    ],
)
def test_a_login_goes_only_to_its_host(remote, login, key):
    assert (CREDENTIALS.login_for(remote), CREDENTIALS.key_for(remote)) == (login, key)
