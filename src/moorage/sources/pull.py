"""Charts from repositories and registries. Helm fetches them, so the user's own logins apply."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.sources.fetch.urls import public_name
from moorage.sources.helm import find_helm, scratch_folder
from moorage.sources.reading import Reading
from moorage.sources.renderers import run


class _Repository(msgspec.Struct):
    name: str
    url: str


@contextmanager
def pulled(chart: str, version: str | None, reading: Reading, *, repo: str | None = None) -> Iterator[Path]:
    """The archive of a reference or, with the URL of a repository or a registry, of a chart's bare name."""
    sources, reference = reading.sources, f"{repo.rstrip('/')}/{chart}" if repo else chart
    name = public_name(reference)
    helm, what = find_helm(name), f"helm pull {name}"
    reading.values.add([part for part in re.split("[:/@?#&=]", reference) if part not in name], "credentials")
    options = {"--version": version, "--ca-file": sources.ca_file, "--plain-http": sources.plain_http}
    flags = [f"{flag}={value}" for flag, value in options.items() if value]
    with scratch_folder() as scratch:
        if repo and not repo.startswith("oci:"):
            flags.append(cache := f"--repository-cache={scratch / 'cache'}")
            known = (each for each, url in repositories(reading).items() if url.rstrip("/") == repo.rstrip("/"))
            if added := next(known, None):  # Helm keeps a repository's login under its name
                run([helm, "repo", "update", cache, "--", added], reading, what=what)
                reference = f"{added}/{chart}"
            else:
                flags += [f"--repo={repo}", f"--repository-config={scratch / 'none.yaml'}"]
                reference = chart
        run([helm, "pull", *flags, f"--destination={scratch}", "--", reference], reading, what=what)
        yield next(path for path in scratch.iterdir() if path.is_file())


def repositories(reading: Reading) -> dict[str, str]:
    """The URLs that the user gave to `helm repo add`, by name."""
    try:
        listing = run([find_helm("a chart repository"), "repo", "list", "--output=json"], reading, what="helm")
    except InputError:  # older Helms fail if there are none
        return {}
    return {each.name: each.url for each in msgspec.json.decode(listing, type=list[_Repository])}
