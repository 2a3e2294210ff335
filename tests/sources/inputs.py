"""Small sources for tests, and ways to read them."""

import gzip
import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from moorage import InputError, Sources
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import resolve
from moorage.sources.render.facts import Facts
from moorage.sources.render.traced import render, render_traced

OFFLINE = Facts("shop", "store")

PASSWORD = "open-sesame-77"  # of ann, in the fixture `registry`


def read(sources, fetcher=None, facts=OFFLINE):
    return render(resolve(sources, fetcher or Fetcher()), facts)


def manifest(*paths, facts=OFFLINE, **options):
    return read(Sources(paths, **options), facts=facts)


def places(*paths, **options):
    """Each object's name and origin, in input order."""
    rendered = render_traced(resolve(Sources(paths, **options), Fetcher()), OFFLINE)
    return [(each.ref.name, str(each.origin)) for each in rendered.definitions]


def data(*paths, **options):
    """The data of the only object."""
    [only] = manifest(*paths, **options)
    return only["data"]


def refusal(*paths, **options):
    with pytest.raises(InputError) as raised:
        manifest(*paths, **options)
    return str(raised.value)


def config(name, *lines):
    """A ConfigMap's text; `lines` go under its data."""
    text = f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"
    return text + "".join(["data:\n", *(f"  {line}\n" for line in lines)]) if lines else text


def chart(folder, *lines):
    """The files of a chart with one ConfigMap."""
    return {
        f"{folder}/Chart.yaml": "apiVersion: v2\nname: sample\nversion: 1.0.0\n",
        f"{folder}/templates/map.yaml": config("settings", *lines),
    }


def jsonnet_config(data="{}", name="'settings'"):
    return f"{{ apiVersion: 'v1', kind: 'ConfigMap', metadata: {{ name: {name} }}, data: {data} }}"


def kubectl_reads(text):
    """The objects as the real kubectl sees them."""
    command = ["kubectl", "annotate", "--local", "--filename=-", "--output=json", "unused-"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads("[" + done.stdout.decode().replace("\n}\n{", "\n},{") + "]")


def helm(*arguments):
    done = subprocess.run(["helm", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def part(folder, version="1.0.0", *dependencies):
    """A chart whose one ConfigMap is named after it, or its alias, and holds its version."""
    about = {"apiVersion": "v2", "name": Path(folder).name, "version": version, "dependencies": dependencies}
    shown = config("{{ .Chart.Name }}", "version: {{ .Chart.Version }}")
    return {f"{folder}/Chart.yaml": json.dumps(about), f"{folder}/templates/map.yaml": shown}


def versions(*paths, **options):
    return {each["metadata"]["name"]: each["data"]["version"] for each in manifest(*paths, **options)}


def files_in(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


def archived(folder, files):
    """As a chart is packaged. The same files give the same bytes, whatever the time."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(data.getvalue(), mtime=0)
