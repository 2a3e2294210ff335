"""`moorage.lock` and the cache, with servers on loopback."""

import json
import os
import shutil
from pathlib import Path

import pytest

from moorage import InputError, load, read_outline, read_project
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.lockfile import Pins, read_lock, write_lock
from moorage.sources.fetch.remote import Pin, RemoteChart, RemoteFile, Repository, digest_of
from moorage.sources.pins.lock import LockResult, lock
from moorage.sources.project.sources import LockFile
from tests.sources.inputs import chart, config, files_in, part

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def project(tree):
    def write(top=None, **releases):
        listed = [{"name": name, "sources": sources} for name, sources in releases.items()]
        tree({"moorage.yaml": json.dumps({"releases": listed, **(top or {})})})

    return write


def deployed(**options):
    objects = load(*(each.sources for each in read_project(**options).releases))
    return {each["metadata"]["name"]: each["data"]["version"] for each in objects}


def changes(result):
    return [tuple(pin and pin.resolved for pin in pair) for pair in result.changes]


def test_pins_hold_until_they_are_updated(project, web, git, publish, cache):
    def release(version):
        publish(version)
        return git.commit("shop", {"a.yaml": config("git", f"version: {version}")})[:12]

    first = release("1.0.0")
    project(db=[{"chart": "db", "repo": web.url, "version": "^1"}], shop=[{"git": f"{git.url}/shop", "ref": "main"}])
    assert changes(lock()) == [(None, "1.0.0"), (None, first)]
    second = release("1.1.0")
    shutil.rmtree(cache)
    assert deployed() == {"db": "1.0.0", "git": "1.0.0"}
    assert changes(lock()) == []
    assert changes(lock(update="shop")) == [(first, second)]
    assert changes(lock(update=True)) == [("1.0.0", "1.1.0")]
    web.requests.clear()
    git.asked.clear()
    assert deployed() == {"db": "1.1.0", "git": "1.1.0"}
    assert web.requests == git.asked == []
    with pytest.raises(InputError, match=r"has no release shpo; did you mean shop\?"):
        lock(update="shpo")


def test_the_file_is_sorted_and_neither_it_nor_the_cache_has_credentials(project, web, git, publish, cache):
    publish("1.10.0")
    commit = git.commit("shop", {"a.yaml": config("a")})
    web.pages["/a.yaml"] = page = config("a").encode()
    site, repository = (url.replace("//", "//me:hunter2@") for url in (web.url, f"{git.url}/shop"))
    project(a=[f"{site}/a.yaml?token=hunter2", {"git": repository}, {"chart": "db", "repo": site, "version": "1.10"}])
    assert lock().path.read_text().splitlines()[1:] == [
        "version: 1",
        "sources:",
        "  - kind: chart",
        f"    source: {web.url}/db",
        '    wanted: "1.10"',
        "    version: 1.10.0",
        f"    digest: {digest_of(web.pages['/db-1.10.0.tgz'])}",
        "  - kind: git",
        f"    source: {git.url}/shop",
        f"    commit: {commit}",
        "  - kind: url",
        f"    source: {web.url}/a.yaml",
        f"    query: {digest_of(b'?token=hunter2')[:23]}",
        f"    digest: {digest_of(page)}",
    ]
    assert len(cached := files_in(cache)) == 3
    assert "hunter2" not in str(cached)


def test_every_environment_context_values_file_and_dependency_is_pinned(project, tree, web, git, publish):
    publish("1.0.0")
    git.commit("shop", part("app", "3.0.0", {"name": "db", "version": "1.x", "repository": web.url}))
    web.pages |= {f"/{name}.yaml": b"a: b" for name in ("dev-a", "prod-eu", "prod-us")}
    source = {
        "git": f"{git.url}/shop",
        "path": "app",
        "values": [web.url + "/${env}-${where}.yaml", "absent.sops.yaml"],
    }
    dev, prod = {"vars": {"where": "a"}}, {"contexts": ["eu", "us"], "vars": {"where": "${context}"}}
    project({"environments": {"dev": dev, "prod": prod}}, shop=[source])
    names = [pin.source.rpartition("/")[2] for pin in lock().pins]
    assert names == ["db", "shop", "dev-a.yaml", "prod-eu.yaml", "prod-us.yaml"]
    project({"environments": {"dev": dev}}, shop=[source])
    assert [(old.source.rpartition("/")[2], new) for old, new in lock().changes] == [
        ("prod-eu.yaml", None),
        ("prod-us.yaml", None),
    ]


def test_a_source_that_the_lock_lacks_is_refused_unasked(project, tree, web):
    tree(chart("app"))
    project(a=["app"])
    assert lock().pins == ()
    for source in f"{web.url}/a.yaml", {"git": web.url}, {"chart": "db", "repo": web.url, "version": "^1"}:
        project(a=[source])
        with pytest.raises(InputError, match=f"^moorage.yaml:1: moorage.lock lacks {web.url}.*; run `moorage lock`$"):
            deployed()
    assert web.requests == []


def test_urls_that_differ_in_their_query_alone_are_pinned_apart(project, web):
    web.pages["/a.yaml"] = config("a").encode()
    project(a=[f"{web.url}/a.yaml?v=1"])
    lock()
    project(a=[f"{web.url}/a.yaml?v=2"])
    with pytest.raises(InputError, match="lacks"):
        deployed()


@pytest.mark.parametrize("source", ["/a.yaml", "/db-1.0.0.tgz", None])
def test_other_content_is_refused(project, web, publish, cache, source):
    publish("1.0.0", "2.0.0")
    web.pages["/a.yaml"] = config("a").encode()
    project(a=[web.url + source if source else {"chart": "db", "repo": web.url, "version": "1.0.0"}])
    before = lock().path.read_text()
    web.pages |= {"/a.yaml": config("b").encode(), "/db-1.0.0.tgz": web.pages["/db-2.0.0.tgz"]}
    shutil.rmtree(cache)
    for command in deployed, lock:
        with pytest.raises(InputError, match=f"{web.url}.* has the sha256 .* run `moorage lock --update`"):
            command()
    assert Path("moorage.lock").read_text() == before


def test_a_damaged_or_swapped_entry_of_the_cache_is_fetched_again(project, web, git, cache):
    git.commit("other", {"a.yaml": config("git", "version: other")})
    project(a=[{"git": f"{git.url}/other"}])
    lock()
    [(path, other)] = files_in(cache).items()
    path.unlink()
    git.commit("shop", {"a.yaml": config("git", "version: a")})
    web.pages["/a.yaml"] = config("url", "version: a").encode()
    project(a=[f"{web.url}/a.yaml", {"git": f"{git.url}/shop"}])
    lock()
    whole = files_in(cache)
    for damage in (lambda data: data[:-30]), (lambda _: other):
        for path, content in whole.items():
            path.write_bytes(damage(content))
        assert deployed() == {"git": "a", "url": "a"}
        assert files_in(cache) == whole


def test_a_cache_that_cannot_be_written_does_no_harm(project, tree, web):
    tree({".cache": "a file"})
    web.pages["/a.yaml"] = config("a", "version: a").encode()
    project(a=[f"{web.url}/a.yaml"])
    lock()
    assert deployed() == {"a": "a"}


def test_a_project_of_one_release_and_a_repository_beside_it_can_be_moved(tree, git):
    git.commit("shop", {"a.yaml": config("a", "version: a")})
    tree({"here/deploy/moorage.yaml": "sources: [{git: ../shop}]"})
    shutil.copytree(git.folder / "shop", "here/shop")
    assert [pin.source for pin in lock("here/deploy").pins] == ["../shop"]
    Path("here").rename("there")
    assert deployed(path="there/deploy") == {"a": "a"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Expected `object`"),
        ("version: 1\nsources: [", "moorage.lock:3: broken YAML"),
        ("version: 1\nsources: [{kind: url, source: a}]", "a has no valid digest"),
        ("version: 1\nsources: [{kind: git, source: a, commit: ../b}]", "a has no valid commit"),
    ],
)
def test_a_damaged_lock_is_refused_until_it_is_written_anew(project, tree, web, text, message):
    web.pages["/a.yaml"] = config("a").encode()
    project(a=[f"{web.url}/a.yaml"])
    tree({"moorage.lock": text})
    for command in deployed, lock:
        with pytest.raises(InputError, match=f"{message}.*the lock is damaged"):
            command()
    assert len(lock(update=True).pins) == 1


def test_a_newer_lock_is_never_overwritten(project, tree, web):
    project(a=[f"{web.url}/a.yaml"])
    tree({"moorage.lock": "version: 3\npins: {}"})
    for command in deployed, lambda: lock(update=True):
        with pytest.raises(InputError, match="has format version 3, and this moorage reads 2; upgrade moorage"):
            command()


def sparse(path):
    with path.open("wb") as file:
        file.truncate(4 << 30)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.symlink_to("absent"), "it is a link to absent, which does not exist"),
        (lambda path: path.symlink_to(path), "Too many levels"),
        (lambda path: path.symlink_to(os.devnull), "it is not a file"),
        (Path.mkdir, "it is not a file"),
        (os.mkfifo, "it is not a file"),
        (sparse, "larger than the limit of 8 MiB"),
    ],
)
def test_a_lock_that_cannot_be_read_unpins_nothing(project, web, make, message):
    project(a=[f"{web.url}/a.yaml"])
    make(Path("moorage.lock"))
    for command in deployed, lock, lambda: lock(update=True):
        with pytest.raises(InputError, match=f"moorage.lock.*{message}"):
            command()
    assert web.requests == []


def test_a_failed_fetch_drops_no_pin(project, web, cache):
    web.pages |= {f"/{name}.yaml": config(name).encode() for name in ("plain", "dev")}
    project({"vars": {"at": "plain"}, "environments": {"dev": {"vars": {"at": "dev"}}}}, a=[web.url + "/${at}.yaml"])
    assert len(lock().pins) == 2
    shutil.rmtree(cache)
    del web.pages["/plain.yaml"]
    assert lock().changes == ()


def test_a_page_that_is_no_chart_is_not_pinned(project, web):
    web.pages["/db.tgz"] = b"<html>Sign in</html>"
    project(a=[f"{web.url}/db.tgz"])
    with pytest.raises(InputError, match="is not a chart's archive"):
        lock()


ENVIRONMENTS = {"environments": {"dev": {}, "staging": {}, "prod": {}}}


def versions(name="db"):
    return [deployed(env=env)[name] for env in read_outline(".").environments]


def test_an_environment_is_updated_alone(project, web, git, publish):
    def release(version):
        publish(version)
        git.commit("shop", {"a.yaml": config("git", f"version: {version}")})

    release("1.0.0")
    project(ENVIRONMENTS, db=[{"chart": "db", "repo": web.url, "version": "^1"}], shop=[{"git": f"{git.url}/shop"}])
    agreed = lock().path.read_text()
    release("1.1.0")
    [(old, new)] = lock(update="db", env="staging").changes
    assert (old.version, new.version, new.environments) == ("1.0.0", "1.1.0", ("staging",))
    assert (versions(), versions("git")) == (["1.0.0", "1.1.0", "1.0.0"], ["1.0.0"] * 3)
    lines = Path("moorage.lock").read_text().splitlines()
    assert [line for line in agreed.splitlines() if line not in lines] == ["version: 1"]
    assert lines[6:9] == ["    environments:", "    - dev", "    - prod"]
    assert lock().changes == ()
    with pytest.raises(InputError, match="for each environment apart; choose one with -e"):
        deployed()
    lock(update=True, env="dev")
    assert (versions(), versions("git")) == (["1.1.0", "1.1.0", "1.0.0"], ["1.1.0", "1.0.0", "1.0.0"])
    assert "version: 1\nsources" in lock(update=True).path.read_text()
    assert deployed() == {"db": "1.1.0", "git": "1.1.0"}
    with pytest.raises(InputError, match=r"no environment 'stagin'; did you mean staging\?"):
        lock(update=True, env="stagin")


def test_a_renamed_or_new_environment_gets_a_pin_that_is_in_use(project, web, publish):
    def write(*names):
        project({"environments": {name: {} for name in names}}, db=[{"chart": "db", "repo": web.url}])

    publish("1.0.0")
    write("prod", "staging")
    lock()
    publish("1.1.0")
    lock(update=True, env="staging")
    publish("1.2.0")
    write("production", "staging")
    with pytest.raises(InputError, match=r"lacks .* for db in production; run `moorage lock`"):
        versions()
    lock()
    write("dev", "production", "staging")
    lock()
    assert versions() == ["1.1.0", "1.0.0", "1.1.0"]


def test_a_lock_of_the_first_release_serves_every_environment_and_is_written_the_same(tmp_path):
    sample, site = Path(__file__).with_name("format-1.lock"), "http://127.0.0.1:8879"
    remotes = RemoteChart("db", site, "^1"), Repository("../shop", "main"), RemoteFile(f"{site}/a.yaml?v=1")
    found = {env: [Fetcher().pin_of(each, LockFile(sample, env)) for each in remotes] for env in ("", "dev", "prod")}
    assert found[""] == found["dev"] == found["prod"] == list(read_lock(sample).entries)
    assert found["prod"][0].version == "1.10.0"
    pins = {((env, "app"), pin.asked): pin for env, own in found.items() for pin in own}
    LockResult.of(tmp_path / "again", Pins(), pins).write()
    assert (tmp_path / "again").read_bytes() == sample.read_bytes()


def test_a_release_is_updated_alone_even_if_another_has_the_same_chart(project, tree, web, publish):
    def pinned():
        releases = read_project().releases
        return [next(each for each in load(r.sources) if each["metadata"]["name"] == "db") for r in releases]

    publish("1.0.0")
    tree(part("app", "3.0.0", {"name": "db", "version": "^1", "repository": web.url}))
    project(a=["app"], b=["app"])
    lock()
    publish("1.1.0")
    assert [pin.releases for pin in lock(update="b").pins] == [("a",), ("b",)]
    project(a=["app"], renamed=["app"])
    lock()
    assert [each["data"]["version"] for each in pinned()] == ["1.0.0", "1.1.0"]


@pytest.mark.parametrize("text", ["^1\n", "a\n\n", "\n a\nb ", "a\u2028", "~"])
def test_any_text_survives_writing_and_reading(tmp_path, text):
    pin = Pin("chart", "oci://example.com/a", wanted=text, environments=(text,), digest=digest_of(b""))
    write_lock(path := tmp_path / "moorage.lock", Pins([pin]))
    assert read_lock(path).entries == (pin,)
