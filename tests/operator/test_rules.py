"""The parts that need no cluster."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import moorage
from moorage.manifest.definition import mapping_at
from moorage.operator.config import Settings, backoff
from moorage.operator.install import FINALIZER, Install, Key, ReleaseStatus, Status
from moorage.operator.migrations import listed_releases, source_digest
from moorage.operator.reasons import Reason
from moorage.operator.status import Condition, Report, combined, listed, objects_of, with_conditions, with_entry
from moorage.release.record import digest_of
from moorage.sources.fetch.allowlist import allowed
from moorage.tasks import until_set

PREFIXES = ["example.com/acme", "http://files.example.com:8080/"]
NAMES = st.sampled_from(["statuses", "conditions", "type", "status", "Ready", "us", "them", "lastTransitionTime"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
)
INSTALLED = Condition("Accepted", Reason.INSTALLED, "deployed")


@pytest.mark.parametrize(
    "url",
    ["https://example.com/acme", "https://EXAMPLE.com:443/acme/a.yaml?b=c", "http://files.example.com:8080/any"],
)
def test_urls_below_a_prefix_are_allowed(url):
    assert allowed(url, PREFIXES, flag="").host.endswith("example.com")
    with pytest.raises(moorage.InputError, match="is not allowed"):
        allowed(url, [], flag="")


@pytest.mark.parametrize(
    "url",
    [
        "http://example.com/acme/a",
        "https://example.com:8443/acme/a",
        "https://example.com/acme-rival/a",
        "https://example.com.example.org/acme/a",
        "https://example.com@example.org/acme/a",
        "https://user:hunter2@example.com/acme/a",
        "https://example.org\\@example.com/acme/a",
        "https://example.com/acme/../rival",
        "https://example.com/acme/%2e%2e/rival",
        "https://example.com/acme/..%2frival",
        "https://example.com/acme/..;/rival",
        "https://example.com/acme/a\nb",
        "https://example.com/other?token=hunter2",
        "file:///acme",
        "",
    ],
)
def test_other_urls_are_refused_without_their_secrets(url):
    with pytest.raises(moorage.InputError) as refusal:
        allowed(url, PREFIXES, flag="")
    assert "hunter2" not in str(refusal.value)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(["", "https://", "https://example.com", "https://example.com/acme/"]),
    st.lists(st.sampled_from([*"/\\.@:?#[]%;é ", "..", "%2e", "%2f", "acme", "example.com", "99999"]), max_size=8),
)
def test_any_text_is_refused_or_stays_below_the_prefix(start, parts):
    with suppress(moorage.InputError):
        url = allowed(start + "".join(parts), PREFIXES, flag="")
        assert (url.host, url.port, url.parts[1]) == ("example.com", 443, "acme")
        assert ".." not in url.path.split("/")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(NAMES, JSON))
def test_a_report_goes_into_any_status_once_and_spares_the_rest(status):
    def reported(status, now):
        entered = with_entry(status, Report(INSTALLED), key="us", reporter="test", generation=2)
        return with_conditions(entered, Report(INSTALLED), generation=2, now=now)

    new = reported(status, "noon")
    assert moorage.decode_statuses(new)["us"].state == "Accepted"
    assert (new["conditions"][0]["type"], new["conditions"][0]["status"]) == ("Ready", "True")
    assert all(new[name] == value for name, value in status.items() if name not in ("statuses", "conditions"))
    assert all(new["statuses"][key] == entry for key, entry in mapping_at(status, "statuses").items() if key != "us")
    assert reported(new, "later") == new


def test_a_large_release_has_a_bounded_entry_that_keeps_the_failure():
    def outcome(name, state, **more):
        return moorage.Outcome(moorage.Ref("", "Pod", "shop", name), "v1", state, **more)

    ready = [outcome(f"a{number}", moorage.State.READY, settled=True) for number in range(500)]
    failed = outcome("z", moorage.State.FAILED, reason="é" * 2000)
    report = Report(INSTALLED, objects_of([*ready, failed]))
    entry = moorage.decode_statuses(with_entry({}, report, key="us", reporter="test", generation=1))["us"]
    assert entry.state == entry.subresource_statuses["Pod.shop.z"].state == "Rejected"
    assert len(entry.subresource_statuses) == 100
    assert len(entry.reason.encode()) <= 1024


def test_the_status_of_fifty_failing_releases_stays_small():
    def failed(release):
        refs = (moorage.Ref("", "Pod", "shop", f"{release}-{number}") for number in range(50))
        return objects_of(moorage.Outcome(ref, "v1", moorage.State.FAILED, reason="why " * 50) for ref in refs)

    held = {Key("shop", f"release-{n}"): ReleaseStatus(f"release-{n}", "shop", "Pending", 1) for n in range(50)}
    parts = {key: failed(key.name) for key in held}
    report = Report(
        INSTALLED,
        combined({key.name: each for key, each in parts.items()}),
        status=Status(releases=listed(held, parts)),
    )
    status = with_entry({}, report, key="us", reporter="test", generation=1)
    status = with_conditions(status, report, generation=1, now="noon")
    assert [each["state"] for each in status["releases"]] == ["Rejected"] * 50
    assert len(json.dumps(status)) < 15_000


def test_an_install_from_before_releases_were_listed_holds_its_own():
    metadata = {"namespace": "shop", "name": "web", "uid": "1", "generation": 1}
    body = {"metadata": metadata, "spec": {"targetNamespace": "store"}, "status": {"version": "3"}}
    assert not listed_releases(Install(body))
    metadata["finalizers"] = [FINALIZER]
    assert list(listed_releases(Install(body))) == [("store", "web")]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(NAMES | st.sampled_from(Status.__struct_encode_fields__), JSON))
def test_any_status_is_read_and_one_odd_field_costs_no_other(status):
    metadata = {"namespace": "shop", "name": "web", "uid": "1", "generation": 1}
    install = Install({"metadata": metadata, "status": status | {"sourceDigest": "abc"}})
    assert install.status.source_digest == "abc"
    assert not install.is_ready


def test_a_field_is_removed_when_it_is_empty_unless_this_version_cannot_read_it():
    stored = {"rolledBack": "why", "commit": {"sha": "abc"}, "version": "1"}
    status = with_conditions(stored, Report(INSTALLED, status=Status(version="2")), generation=1, now="noon")
    del status["conditions"]
    assert status == {"commit": {"sha": "abc"}, "version": "2", "observedGeneration": 1}


def test_a_source_has_the_digest_that_the_first_release_gave_it():
    def digest(versions=(), **spec):
        metadata = {"namespace": "shop", "name": "app", "uid": "1", "generation": 1}
        files = {"moorage.yaml": b"releases: [{name: a, sources: [a.yaml]}]", "a.yaml": b"{}"}
        return source_digest(
            Install({"metadata": metadata, "spec": {"source": {}} | spec}), digest_of(files), versions, []
        )

    assert digest() == digest(pruneVolumes=False, adopt=False) == "94176dc67e7f533261d7"
    assert digest(["7 a.yaml "], project={}, values={"a": 1}) == "27fdd0a25822f7f0b7d6"
    assert len({digest(), digest(pruneVolumes=True), digest(adopt=True)}) == 3


def test_each_shard_has_its_own_lease_however_it_is_spelt():
    def name(**given):
        return Settings(namespace="moorage-system", **given).name

    assert name(selector="a=1,b") == name(selector="b, a==1")
    assert len({name(), name(selector="a=1"), name(selector="a=2"), name(observe=True)}) == 4


def test_backoff_doubles_up_to_its_limit():
    for failures, longest in (0, 2), (3, 16), (10_000, 300):
        assert 0.8 * longest <= backoff(failures, 2, 300) <= longest


def command(*arguments, before=""):
    program = f"import sys; {before}from moorage.cli import main; main()"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


def test_the_printed_manifests_pass_lint(tmp_path):
    printed = command("operator", "manifests", "-n", "harbour", "--allow-git", "example.com/acme").stdout
    assert "--allow-git=example.com/acme" in printed
    (path := tmp_path / "operator.yaml").write_text(printed)
    assert not moorage.lint(moorage.Sources([path]))
    rules = [rule for body in moorage.load(path) for rule in body.get("rules", ())]
    assert not {"*", "secrets", "configmaps"} & {name for rule in rules for name in rule["resources"]}


def test_a_missing_extra_is_named():
    done = command("operator", "run", before="sys.modules['prometheus_client'] = None; ")
    assert done.returncode == 2
    assert 'pip install ".[operator]"' in done.stderr


async def test_a_wait_that_is_woken_and_cancelled_at_once_is_cancelled():
    """As when an Install is changed and then deleted. A worker that outlived that would never end."""
    waiting = asyncio.create_task(until_set(wake := asyncio.Event(), 60))
    for _ in range(2):
        await asyncio.sleep(0)
    wake.set()
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled()
