"""moorage against Flux's own `flux build` and `flux envsubst`."""

import os
import re
import subprocess
from pathlib import Path
from random import Random

import pytest

from moorage import InputError
from moorage.manifest.shape import checked
from moorage.manifest.substitution import substitute
from moorage.sandbox import programs
from moorage.sources.files import Tree
from moorage.sources.process import Runner
from moorage.sources.render.kustomization_files import build_copy
from moorage.sources.render.plain_resources import plain_objects
from moorage.sources.yaml.reader import read_documents
from tests.builders import config_map, thing, workload
from tests.repositories.flux.generated import SCALARS, VARIABLES, expression, repository
from tests.repositories.flux.objects import as_text, kustomization, read

SEEDS = range(60 if "MOORAGE_SOAK_ROUNDS" in os.environ else 2)


@pytest.fixture(scope="session")
def flux():
    program = programs.fetch("flux-2.8", "flux=2.8") / "flux"

    def run(*arguments, text="", variables=None):
        environment = {"KUBECONFIG": "/nonexistent", **(variables or {})}
        return subprocess.run([program, *arguments], input=text.encode(), env=environment, capture_output=True)

    return run


def theirs(flux, name, file, path):
    built = flux("build", "ks", name, f"--path={path}", f"--kustomization-file={file}", "--dry-run")
    assert built.returncode == 0, built.stderr.decode()
    return by_identity(checked(each.value) for each in read_documents(built.stdout.decode(), "flux"))


def ours(project, name):
    [release] = (each for each in project.releases if each.controller.name == name and not each.error)
    [built] = release.sources.paths
    return by_identity(built.definitions)


def by_identity(definitions):
    return {each.ref: each.body for each in definitions}


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_kustomizations_give_what_flux_builds(seed, write, flux):
    files, names = repository(Random(seed), 6)
    write(files)
    project = read()
    assert [each.error for each in project.unreadable] == []
    for name in names:
        assert ours(project, name) == theirs(flux, name, f"cluster/{name}.yaml", name)


WRITTEN = {
    "numbers where kustomize wants text": (
        {},
        {"kustomization.yaml": "resources: [a.yaml]\nimages: [{name: app, newTag: 1.10}]\ncommonLabels: {a: 5}\n"},
    ),
    "a kustomization without resources": ({}, {"kustomization.yaml": {"configMapGenerator": [{"name": "made"}]}}),
    "a missing component that is forgiven": ({"components": ["../none"], "ignoreMissingComponents": True}, {}),
    "a patch of a child's spec": (
        {"patches": [{"patch": as_text(kustomization("child", suspend=True, postBuild={"substitute": {"a": "b"}}))}]},
        {"child.yaml": kustomization("child", "child")},
    ),
    "ignored files": (
        {},
        {".sourceignore": "drafts/\n*.tmp.yaml\n", "drafts/b.yaml": config_map("b"), "c.tmp.yaml": config_map("c")},
    ),
    "a kustomization among the objects": (
        {},
        {"k.yaml": thing("kustomize.config.k8s.io/v1beta1", "Kustomization", "stray")},
    ),
}


@pytest.mark.parametrize("case", WRITTEN)
def test_written_kustomizations_give_what_flux_builds(case, write, flux):
    spec, files = WRITTEN[case]
    write({f"app/{name}": content for name, content in ({"a.yaml": workload("web")} | files).items()})
    write({"cluster/app.yaml": kustomization("app", **spec), "child/a.yaml": config_map("a")})
    expected = theirs(flux, "app", "cluster/app.yaml", "app")
    assert expected
    assert ours(read(), "app") == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_substitution_gives_what_flux_envsubst_does(seed, flux):
    random, results, refused = Random(seed), {}, []
    for text in (f"<{expression(random)}$$ $a{expression(random)}>" for _ in range(400)):
        try:
            results[text] = substitute(text, VARIABLES, is_strict=False)
        except InputError:
            refused.append(text)
    printed = flux("envsubst", text="\n".join(results), variables=VARIABLES)
    assert printed.returncode == 0, printed.stderr.decode()
    for text, line in zip(results, printed.stdout.decode(errors="replace").splitlines(), strict=True):
        cuts_a_character = re.search(r"U#[?*]}", text) or ("U#" in text and "\N{REPLACEMENT CHARACTER}" in line)
        assert results[text] == line or cuts_a_character  # Flux trims bytes, and so can give half of a character
    assert [text for text in refused[:5] if not flux("envsubst", text=text, variables=VARIABLES).returncode] == []
    assert len(results) > 200 and refused


def test_files_that_are_read_without_kustomize_are_read_as_it_reads_them(tools, tmp_path):
    texts = [f"{as_text(thing('a.b/v1', 'Widget', f'w{at}'))}spec:\n  a: {each}\n" for at, each in enumerate(SCALARS)]
    texts += (f"{as_text(thing('a.b/v1', 'Key', f'k{at}'))}spec:\n  {each}: a\n" for at, each in enumerate("y1a"))
    texts += (as_text(thing("a.b/v1", "Mark", f"m{at}", annotations={"a": each})) for at, each in enumerate((1, "1")))
    texts.append("apiVersion: a.b/v1\nkind: Bare\nmetadata: {name: bare, annotations: {}}\nspec: {a: [], b: {}}\n")
    top, plain = Path("kustomization.yaml"), {}
    for text in texts:
        if found := plain_objects(top, {top: {"resources": ["a.yaml"]}}, {Path("a.yaml"): text.encode()}, str):
            plain[text] = found[0]
    files = {top: b"resources: [a.yaml]", Path("a.yaml"): "---\n".join(plain).encode()}
    assert by_identity(plain.values()) == by_identity(build_copy(files, top, Runner(Tree(tmp_path))))
    assert len(texts) // 2 < len(plain) < len(texts)
