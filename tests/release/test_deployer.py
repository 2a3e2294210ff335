"""Which project a checkout is, and who may write to whose release."""

import subprocess

import pytest
from msgspec.structs import replace

from moorage.engine.commands.deployers import ReleaseTakenError, next_deployer
from moorage.engine.observe.project import label_prefix
from moorage.release.deployer import Deployer
from moorage.release.record import Record
from moorage.release.revision import Revision
from moorage.sources.project.checkout import checkout_of
from moorage.sources.urls import repository_of
from tests.engine.model import installs

SHOP, BLOG = "example.com/acme/shop", "example.com/acme/blog"
HAND = Deployer()
PROD = Deployer(repositories=(SHOP,), path="moorage.yaml", env="prod")
DEV, OTHER = replace(PROD, env="dev"), replace(PROD, repositories=(BLOG,))
INSTALL, RIVAL = replace(PROD, install="ops/shop"), replace(OTHER, install="ops/blog")
OUTSIDE_GIT = replace(PROD, repositories=None)


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/acme/shop",
        "https://www.example.com/Acme/Shop.git/",
        "https://ci:p%40ss@example.com:8443/acme/shop.git?token=pass",
        "https://ci:pa/ss@example.com/acme/shop",
        "git@example.com:acme/shop.git",
        "example.com:/acme/shop",
        "ssh://git@ssh.example.com:443/acme/shop.git",
        "git+ssh://example.com/acme/sh%6Fp",
        "https://example.com/scm/acme/shop.git",
        "https://acme@example.com/acme/_git/shop",
        "git@ssh.example.com:v3/acme/shop",
    ],
)
def test_a_repository_is_the_same_however_it_is_spelled(url):
    assert repository_of(url) == SHOP


def test_other_repositories_stay_apart_and_hold_no_password():
    urls = ["https://example.org/acme/shop", "https://example.com/acme/shop2", "/srv/acme/shop.git", ""]
    urls += ["https://ci:pass@[::1]:8443/acme/shop", "https://ci:pass@example.com", "https://example.com/acme/shop@2"]
    found = {SHOP, *map(repository_of, urls)}
    assert len(found) == 1 + len(urls) and "pass" not in str(found)


def test_every_checkout_of_a_repository_gives_its_remotes_and_the_files_path(tmp_path):
    def git(words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-C", tmp_path / "main"]
        subprocess.run([*command, *words.split()], check=True, capture_output=True)

    (file := tmp_path / "main/deploy/moorage.yaml").parent.mkdir(parents=True)
    file.touch()
    assert checkout_of(file) == (None, "moorage.yaml")
    for words in "init", "add .", "commit -m first", "worktree add ../tree", "remote add backup /srv/shop":
        git(words)
    git("remote add origin short:shop")
    git("config url.https://example.com/acme/.insteadOf short:")
    (tmp_path / "link").symlink_to(file.parent)
    for folder in "main/deploy", "tree/deploy", "link":
        remotes, path = checkout_of(tmp_path / folder / file.name)
        assert (remotes[:2], path) == (("short:shop", f"https://{SHOP}"), "deploy/moorage.yaml")


@pytest.mark.parametrize(
    ("stored", "asking", "is_same"),
    [
        (PROD, DEV, True),
        (PROD, OTHER, False),
        (PROD, replace(PROD, path="blog/moorage.yaml"), False),
        (PROD, replace(PROD, repositories=("example.com/fork/shop", SHOP)), True),
        (replace(PROD, repositories=(SHOP, "template")), replace(PROD, repositories=(BLOG, "template")), False),
        (PROD, OUTSIDE_GIT, False),
        (OUTSIDE_GIT, replace(PROD, path="deploy/moorage.yaml"), True),
        (OUTSIDE_GIT, replace(OUTSIDE_GIT, path="blog.yaml"), False),
        (PROD, replace(PROD, project="shop"), True),
        (replace(PROD, project="shop"), replace(OTHER, project="shop", path="moved.yaml"), True),
        (replace(PROD, project="shop"), replace(PROD, project="blog"), False),
        (replace(OUTSIDE_GIT, project="shop"), OUTSIDE_GIT, False),
    ],
)
def test_a_project_is_its_name_or_else_its_repository_and_path(stored, asking, is_same):
    assert stored.is_same_project(asking) == is_same


def record(deployer, *, label="", by="ann"):
    revision = Revision("shop", "shop", 1, "install", "deployed", by, "", 0, {}, (), "")
    return Record((revision,), version="1", project=label, deployer=deployer)


def tentative(deployer):
    return replace(deployer, tentative=True)


REFUSED, LABEL = "refused", f"{label_prefix(PROD)}any"
OLD, OLD_BY_INSTALL = record(None, label=LABEL), record(None, label=LABEL, by="system:serviceaccount:ops:default")
TAKEN = replace(HAND, taken_from=INSTALL.install)


@pytest.mark.parametrize(
    ("stored", "state", "outcomes"),
    [
        (Record(), "gone", {PROD: PROD, HAND: HAND, INSTALL: INSTALL}),
        (record(PROD), "live", {PROD: PROD, HAND: PROD, INSTALL: INSTALL, DEV: REFUSED, OTHER: REFUSED}),
        (record(PROD), "live", {RIVAL: REFUSED, replace(PROD, repositories=("fork", SHOP)): PROD}),
        (record(HAND), "live", {HAND: HAND, DEV: tentative(DEV), INSTALL: tentative(INSTALL)}),
        (record(HAND, label=LABEL), "gone", {DEV: tentative(DEV)}),
        (record(tentative(PROD)), "gone", {PROD: tentative(PROD), DEV: REFUSED}),
        (record(INSTALL), "live", {INSTALL: INSTALL, HAND: REFUSED, PROD: REFUSED, RIVAL: REFUSED}),
        (record(INSTALL), "suspended", {HAND: INSTALL, PROD: INSTALL, DEV: REFUSED, OTHER: REFUSED, RIVAL: REFUSED}),
        (record(INSTALL), "gone", {HAND: PROD, PROD: PROD, DEV: REFUSED, OTHER: REFUSED, RIVAL: tentative(RIVAL)}),
        (record(INSTALL), "has let go", {HAND: PROD, DEV: REFUSED, RIVAL: tentative(RIVAL)}),
        (record(Deployer(install="ops/shop")), "gone", {HAND: HAND, DEV: tentative(DEV)}),
        (record(TAKEN), "live", {INSTALL: REFUSED, PROD: tentative(replace(PROD, taken_from=INSTALL.install))}),
        (record(None), "live", {HAND: None, PROD: tentative(PROD)}),
        (OLD, "live", {HAND: None, PROD: PROD, INSTALL: INSTALL, DEV: REFUSED}),
        (OLD_BY_INSTALL, "live", {INSTALL: INSTALL, HAND: REFUSED, PROD: REFUSED, RIVAL: REFUSED}),
        (OLD_BY_INSTALL, "suspended", {HAND: None, PROD: None, DEV: REFUSED}),
        (OLD_BY_INSTALL, "gone", {PROD: PROD, DEV: REFUSED}),
    ],
)
async def test_whom_the_record_names_after_a_write(stored, state, outcomes):
    async def outcome(ours):
        try:
            return await next_deployer(installs(state), "shop", "shop", stored, ours)
        except ReleaseTakenError:
            return REFUSED

    assert {ours: await outcome(ours) for ours in outcomes} == outcomes


async def test_adopting_takes_any_release_but_one_installs_for_another():
    async def adopt(held, ours):
        return await next_deployer(installs("live"), "shop", "shop", record(held), ours, adopt=True)

    assert await adopt(PROD, DEV) == tentative(DEV)
    assert await adopt(PROD, HAND) == PROD
    assert await adopt(INSTALL, HAND) == TAKEN
    assert await adopt(TAKEN, INSTALL) == tentative(INSTALL)
    with pytest.raises(ReleaseTakenError, match="belongs to Install ops/shop"):
        await adopt(INSTALL, RIVAL)
