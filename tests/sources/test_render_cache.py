"""The cache of renderings: what it spares, what it notices, and what it never holds."""

import dataclasses
import json
import os
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

import moorage
from moorage.errors import InputError
from moorage.manifest.chart import Chart
from moorage.sources import limits
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import ChartFolder, File, HelmChart, Snapshot
from moorage.sources.limits import Budget
from moorage.sources.process import Runner
from moorage.sources.project.sources import Sources, Told, Translated
from moorage.sources.render import cache, cache_entries, fingerprint, kustomization_files
from moorage.sources.render.cache import Rendering, cached_chart
from moorage.sources.render.facts import Facts
from moorage.sources.render.helm import renderer
from moorage.sources.render.traced import render
from tests.builders import thing

TEMPLATE = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {value: %s}\n"
CHART = {
    "Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    "templates/a.yaml": TEMPLATE % ("a", "{{ .Values.a | default `chart` }}"),
    "charts/db/Chart.yaml": "apiVersion: v2\nname: db\nversion: 1.0.0\n",
    "charts/db/templates/b.yaml": TEMPLATE % ("b", "subchart"),
}
PART, FACTS = HelmChart("web", b"archive"), Facts()
# Another value for each field. A field that is added later fails the tests until it has one.
OTHER_PART = {
    "name": "other",
    "content": ChartFolder(((Path("Chart.yaml"), b""),), (b"dependency",)),
    "values": (File("values.yaml", b"a: 1"),),
    "flags": ("--set=a=1",),
    "set_files": (("a", b"1"),),
    "told": Told(skips_tests=True),
    "laid_over": (("values.yaml", None),),
}


def crd(kind):
    spec = {"group": "example.com", "names": {"kind": kind}, "versions": [{"name": "v1", "served": True}]}
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.example.com", spec=spec)


OTHER_FACTS = {
    "release": "other",
    "namespace": "other",
    "kube_version": "1.30.0",
    "api_versions": frozenset({"example.com/v1"}),
    "crds": [crd("Widget")],
    "absent_crds": [crd("Widget")],
    "upgrade": True,
    "revision": 2,
    "deployed": (Chart("web", "1"),),
    "clock_shifts": 1,
    "earlier": object(),
    "replayed": (Chart("web", "1"),),
    "secrets": {("default", "login"): None},
    "get": lambda _: Future(),
}


@pytest.fixture(autouse=True)
def folder(tools, request, tmp_path, monkeypatch):
    if "encrypt" in request.fixturenames:  # its programs are in the user's cache
        request.getfixturevalue("encrypt")
    monkeypatch.delenv("MOORAGE_NO_RENDER_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache/moorage/renderings"


@pytest.fixture
def helm_runs(monkeypatch):
    """The verb of each run of Helm."""
    verbs, run = [], renderer.run_helm
    monkeypatch.setattr(renderer, "run_helm", lambda words, *a, **k: verbs.append(words[0]) or run(words, *a, **k))
    return verbs


def write(files, top="web"):
    for name, text in files.items():
        Path(top, name).parent.mkdir(parents=True, exist_ok=True)
        Path(top, name).write_text(text)


def entries(folder):
    return [each for each in folder.rglob("*") if each.is_file()]


def values(*sources, **keywords):
    return {each.ref.name: each.body["data"]["value"] for each in moorage.load(*sources, **keywords).definitions}


def is_rendered(part=PART, facts=FACTS, *, helm=b"v4", asks=("*",), root=None, **fields):
    """Asks the cache for a rendering, and says whether it had to be made."""
    made = []
    snapshot = Snapshot(Sources((), root=root), lambda *_: helm, (), **{"may_cache": True, **fields})
    rendering = Rendering([], [Chart("web", "1", asks=asks)])
    assert cached_chart(part, snapshot, facts, Budget(), lambda: made.append(1) or rendering) == rendering
    return bool(made)


def large_file():
    Path("large.yaml").write_text("---\n".join(TEMPLATE % (f"c{i}", "x" * 20_000) for i in range(10)))
    return "large.yaml"


def test_a_chart_is_rendered_once_until_one_of_its_files_changes(helm_runs):
    write(CHART)
    first = moorage.load("web")
    helm_runs.clear()
    second = moorage.load("web")
    assert (second.definitions, second.charts, helm_runs) == (first.definitions, first.charts, ["version"])
    write({"charts/db/templates/b.yaml": TEMPLATE % ("b", "edited")})
    assert values("web") == {"a": "chart", "b": "edited"}


@pytest.mark.parametrize("field", HelmChart.__struct_fields__)
def test_each_field_of_a_chart_is_an_input(field):
    assert (is_rendered(), is_rendered()) == (True, False)
    assert is_rendered(msgspec.structs.replace(PART, **{field: OTHER_PART[field]}))


# A release's own CRDs only decide whether it is rendered a second time, with `absent_crds`.
@pytest.mark.parametrize("field", [each.name for each in dataclasses.fields(Facts) if each.name != "own_crds"])
def test_each_fact_is_an_input(field):
    assert (is_rendered(), is_rendered()) == (True, False)
    assert is_rendered(facts=dataclasses.replace(FACTS, **{field: OTHER_FACTS[field]}))


def test_helm_the_code_confinement_and_comparing_are_inputs(monkeypatch, tmp_path):
    assert (is_rendered(), is_rendered()) == (True, False)
    assert is_rendered(helm=b"v3")
    assert is_rendered(root=tmp_path)
    assert is_rendered(stand_ins=())
    monkeypatch.setattr(fingerprint, "_own_version", lambda: "other")
    assert is_rendered()


def test_only_the_kinds_that_a_chart_asks_about_are_inputs():
    def with_kinds(*kinds):
        return is_rendered(facts=Facts(crds=list(map(crd, kinds))), asks=("example.com/v1/Widget",))

    assert [with_kinds("Widget"), with_kinds("Widget", "Gadget")] == [True, False]
    assert [with_kinds(), with_kinds("Gadget"), with_kinds("Widget")] == [True, False, False]


def test_a_kustomization_follows_a_base_outside_its_folder():
    write({"kustomization.yaml": "namePrefix: eu-\nresources: [../base]\n"}, "overlay")
    for value in "first", "second":
        write({"kustomization.yaml": "resources: [a.yaml]\n", "a.yaml": TEMPLATE % ("a", value)}, "base")
        assert values("overlay") == {"eu-a": value}


def test_a_repositorys_kustomization_is_built_once_until_a_file_that_it_reads_changes(monkeypatch):
    builds, build = [], kustomization_files.build_copy
    monkeypatch.setattr(kustomization_files, "build_copy", lambda *given: builds.append(1) or build(*given))
    write({"kustomization.yaml": "namePrefix: eu-\nnamespace: eu\nresources: [../base]\n"}, "cluster")
    for value, expected_builds in ("first", 1), ("first", 1), ("second", 2):
        write({"kustomization.yaml": "resources: [a.yaml]\n", "a.yaml": TEMPLATE % ("a", value)}, "base")
        [found] = moorage.render(moorage.read_project(flux="cluster")).definitions
        assert (found.body["data"], str(found.origin), len(builds)) == (
            {"value": value},
            "base/a.yaml:1",
            expected_builds,
        )


def test_kustomizes_version_is_an_input():
    def is_built(version):
        made = []
        cache.cached_build("files", "app", Runner(), lambda *_: version, lambda: made.append(1) or [])
        return bool(made)

    assert [is_built(b"v5.6"), is_built(b"v5.6"), is_built(b"v5.7")] == [True, False, True]


def test_a_remote_base_is_an_input(tmp_path):
    write({"kustomization.yaml": "namespace: eu\nresources: [https://example.com/org/base//web?ref=main]\n"}, "cluster")
    for value in "first", "second":
        write({"kustomization.yaml": "resources: [a.yaml]\n", "a.yaml": TEMPLATE % ("a", value)}, "mirror/web")
        project = moorage.read_project(flux="cluster", mirrors={"https://example.com/org/base": tmp_path / "mirror"})
        assert [each.body["data"] for each in moorage.render(project).definitions] == [{"value": value}]


def test_a_substituted_variable_is_an_input():
    write(CHART | {"../values.yaml": "a: ${A}\n"})
    for value in "first", "second":
        assert values(Sources(["web"], values=["values.yaml"], substitute={"A": value}))["a"] == value


def test_a_chart_cannot_read_the_environment():
    write(CHART | {"templates/a.yaml": TEMPLATE % ("a", "{{ env `HOME` }}")})
    with pytest.raises(InputError, match='function "env" not defined'):
        moorage.load("web")


def test_a_message_hides_the_values_of_a_chart_that_came_from_the_cache(helm_runs):
    def refuse(objects, runner):
        raise runner.failure("a step", str(objects[-1].body))

    write(CHART)
    for _ in range(2):
        sources = Sources(["web"], values=[{"a": "open-sesame"}], translated=Translated((refuse,)))
        with pytest.raises(InputError, match=r"'value': '\*\*\*'"):
            render(resolve(sources, Fetcher()), FACTS)
    assert helm_runs.count("template") == 1


@pytest.mark.parametrize("way", ["SOPS", "valuesFrom", "ConfigMap"])
def test_a_chart_with_a_secret_value_is_not_kept(way, encrypt, folder):
    write(CHART)
    if way == "SOPS":
        write({"values.yaml": encrypt("a: open-sesame\n")}, ".")
        sources = Sources(["web"], values=["values.yaml"])
    else:
        kind, data, key = (
            ("ConfigMap", "data", "configMapRef") if way == "ConfigMap" else ("Secret", "stringData", "secretRef")
        )
        write({"login.json": json.dumps(thing("v1", kind, "login", **{data: {"values.yaml": "a: open-sesame"}}))}, ".")
        sources = Sources(["web", "login.json"], values_from=[{key: {"name": "login"}}])
    assert "value: open-sesame" in moorage.to_yaml(moorage.render(sources))
    assert bool(entries(folder)) == (way == "ConfigMap")


def test_a_kustomization_that_generates_a_secret_is_not_kept(folder):
    write({"kustomization.yaml": "namespace: eu\nsecretGenerator: [{name: a, literals: [a=open-sesame]}]\n"}, "cluster")
    assert [each.ref.kind for each in moorage.render(moorage.read_project(flux="cluster")).definitions] == ["Secret"]
    assert not entries(folder)


@pytest.mark.parametrize(("kind", "data"), [("Secret", "stringData"), ("ConfigMap", "data")])
def test_a_child_with_a_value_that_flux_substituted_from_a_secret_is_not_kept(kind, data, folder):
    def child(name, **spec):
        spec |= {"path": f"./{name}", "prune": True, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}
        return in_flux_system(thing("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, spec=spec))

    def in_flux_system(body):
        return json.dumps(body | {"metadata": body["metadata"] | {"namespace": "flux-system"}})

    parent = child("parent", postBuild={"substituteFrom": [{"kind": kind, "name": "login"}]})
    write(
        {"parent.yaml": parent, "a.yaml": in_flux_system(thing("v1", kind, "login", **{data: {"A": "open-sesame"}}))},
        "cluster",
    )
    write({"app.yaml": child("app", targetNamespace="eu", patches=[{"patch": TEMPLATE % ("a", "'${A}'")}])}, "parent")
    write({"a.yaml": TEMPLATE % ("a", "plain")}, "app")
    objects = moorage.render(moorage.read_project(flux="cluster")).definitions
    assert {"value": "open-sesame"} in [each.body.get("data") for each in objects]
    assert bool(entries(folder)) == (kind == "ConfigMap")


def test_a_kustomization_with_a_decrypted_patch_is_not_kept(encrypt, folder):
    patched = "namespace: eu\nresources: [a.yaml]\npatches: [{path: patch.yaml}]\n"
    patch = encrypt(TEMPLATE % ("a", "open-sesame"))
    write({"kustomization.yaml": patched, "a.yaml": TEMPLATE % ("a", "plain"), "patch.yaml": patch}, "app")
    source = {"kind": "GitRepository", "name": "flux-system"}
    spec = {"path": "./app", "prune": True, "sourceRef": source, "decryption": {"provider": "sops"}}
    child = thing("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "app", spec=spec)
    child["metadata"]["namespace"] = "flux-system"
    write({"app.yaml": json.dumps(child)}, "cluster")
    assert "open-sesame" in moorage.to_yaml(moorage.render(moorage.read_project(flux="cluster")))
    assert not entries(folder)


@pytest.mark.parametrize(
    "template",
    [
        TEMPLATE % ("a", "{{ randAlpha 8 }}"),
        TEMPLATE % ("a", "{{ date `y2006` `` }}"),
        TEMPLATE % ("a", "{{ tpl .Values.a . }}"),
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {password: open-sesame}\n",
    ],
    ids=["chance", "clock", "clock in a value", "Secret"],
)
def test_what_varies_or_holds_a_secret_is_not_kept(template, folder):
    write({"Chart.yaml": CHART["Chart.yaml"], "templates/a.yaml": template})
    assert moorage.load(Sources(["web"], values=[{"a": "n{{\tnow.Unix }}"}] if "tpl" in template else [])).definitions
    assert not entries(folder)


@pytest.mark.parametrize(("value", "runs"), [("open-sesame", 1), ("{{ randAlpha 8 }}", 2)])
def test_a_repositorys_chart_is_compared_with_itself_only_if_it_can_vary(value, runs, helm_runs):
    secret = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nstringData: {{password: {value}}}\n"
    write({"Chart.yaml": CHART["Chart.yaml"], "templates/a.yaml": secret})
    snapshot = resolve(Sources(["web"], translated=Translated()), Fetcher())
    first, second = (render(snapshot, Facts(clock_shifts=shifts)) for shifts in (0, 1))
    assert (helm_runs.count("template"), first == second) == (runs, runs == 1)


def test_nothing_is_kept_that_a_secret_or_the_cluster_went_into(folder):
    assert is_rendered(decrypted=frozenset({"open-sesame"}))
    assert is_rendered(facts=Facts(get=OTHER_FACTS["get"]))
    assert not entries(folder)


def test_a_fetcher_that_may_cache_nothing_keeps_no_rendering(folder):
    assert render(resolve(Sources([large_file()]), Fetcher(Policy(cache="nothing"))), FACTS).definitions
    assert not entries(folder)


def test_an_entry_is_private_and_cannot_be_read_without_its_inputs(folder):
    cache_entries.store(b"a" * 32, data := os.urandom(64))
    [entry] = entries(folder)
    assert data not in entry.read_bytes()
    assert (b"a" * 32).hex() not in entry.name
    assert [each.stat().st_mode & 0o077 for each in (folder, entry.parent, entry)] == [0, 0, 0]
    assert cache_entries.load(b"a" * 32) == data


@pytest.mark.parametrize("damage", ["emptied", "cut short", "edited", "swapped", "checked out", "folder"])
def test_a_damaged_or_planted_entry_is_rendered_again(damage, folder):
    is_rendered(helm=b"other")
    [other] = entries(folder)
    is_rendered()
    [entry] = set(entries(folder)) - {other}
    data = entry.read_bytes()
    entry.unlink()
    if damage == "folder":
        entry.mkdir()
    else:
        edited = data[:20] + bytes([data[20] ^ 1]) + data[21:]
        contents = {"emptied": b"", "cut short": data[:-1], "edited": edited, "swapped": other.read_bytes()}
        entry.write_bytes(contents.get(damage, data))
        entry.chmod(0o644 if damage == "checked out" else 0o400)
    assert (is_rendered(), is_rendered()) == (True, damage == "folder")


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.parent.mkdir(parents=True)
    folder.write_text("in the way")
    assert len(values(large_file())) == 10


def test_the_entries_that_were_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache_entries, "FOLDER_BYTES", 250_000)
    monkeypatch.setattr(cache_entries, "_file", lambda digest: folder / "0" / digest.decode()[0])
    for age, name in enumerate("ab"):
        cache_entries.store(name.encode() * 32, os.urandom(100_000))
        os.utime(folder / "0" / name, (age, age))
    assert cache_entries.load(b"a" * 32)
    cache_entries.store(b"c" * 32, os.urandom(100_000))
    assert sorted(each.name for each in entries(folder)) == ["a", "c"]


def test_an_entry_that_cannot_fit_pushes_out_no_other(folder, monkeypatch):
    monkeypatch.setattr(cache_entries, "FOLDER_BYTES", 50_000)
    monkeypatch.setattr(cache_entries, "_file", lambda digest: folder / "0" / digest.decode()[0])
    for name, size in ("a", 100), ("b", 100_000):
        cache_entries.store(name.encode() * 32, os.urandom(size))
    assert [each.name for each in entries(folder)] == ["a"]


def test_concurrent_runs_read_a_whole_entry_or_none(folder):
    data = os.urandom(200_000)

    def run(number):
        if number % 10 == 0:
            shutil.rmtree(folder, ignore_errors=True)
        cache_entries.store(b"a" * 32, data)
        return cache_entries.load(b"a" * 32)

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(run, range(40))) - {None} == {data}


def test_a_large_document_is_parsed_once_and_still_counts_against_the_limits(monkeypatch):
    first = moorage.load(large_file())
    monkeypatch.setattr("moorage.sources.render.objects.objects_in", None)
    assert moorage.load("large.yaml").definitions == first.definitions
    Path("moved.yaml").write_text("# a comment\n---\n" + Path("large.yaml").read_text())
    origins = [str(each.origin) for each in moorage.load("moved.yaml").definitions]
    assert origins == [f"moved.yaml:{3 + 5 * number}" for number in range(10)]
    monkeypatch.setattr(limits, "MAX_OBJECTS", 9)
    with pytest.raises(InputError, match="more than the limit of 9 objects"):
        moorage.load("large.yaml")


def test_numbers_come_back_as_they_were(monkeypatch):
    monkeypatch.setattr(cache, "_SMALL_DOCUMENT_BYTES", 0)
    for number in 1.0, 2**63, 10**30:
        Path("a.json").write_text(json.dumps(thing("example.com/v1", "Widget", "a", spec={"n": number})))
        first, second = (repr(moorage.load("a.json").definitions[0].body) for _ in range(2))
        assert first == second
