"""Charts from repositories and registries. Helm fetches them, so the user's own logins apply."""

import re
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.sources.fetch.remote import RemoteChart
from moorage.sources.project.sources import Sources
from moorage.sources.render.helm.renderer import find_helm, scratch_folder
from moorage.sources.render.reading import Reading
from moorage.sources.render.renderers import run
from moorage.sources.urls import public_name

_TAGGED = re.compile("oci://.*/[^/]*[:@][^/]*")


class _Repository(msgspec.Struct):
    name: str
    url: str


def pull(chart: RemoteChart, version: str | None) -> bytes:
    """The chart's archive. `version` is the chart's own, or the one that a lock made of that."""
    if chart.ca_file and not Path(chart.ca_file).is_file():
        raise InputError(f"the caFile {Path(chart.ca_file).name} is missing")
    try:
        return _pull(chart, chart.version if _TAGGED.fullmatch(chart.url) else version)
    except InputError as error:
        raise InputError(f"{chart.doubt}{error}") from None


def _pull(chart: RemoteChart, version: str | None) -> bytes:
    reading, reference, repo = Reading(Sources((), time_limit=chart.time_limit)), chart.url, chart.repo
    name = public_name(reference)
    helm, what = find_helm(name), f"helm pull {name}"
    reading.values.add([part for part in re.split("[:/@?#&=]", reference) if part not in name], "credentials")
    options = {"--version": version, "--ca-file": chart.ca_file, "--plain-http": chart.plain_http}
    flags = [f"{flag}={value}" for flag, value in options.items() if value]
    with scratch_folder() as scratch:
        if repo and not repo.startswith("oci:"):
            flags.append(cache := f"--repository-cache={scratch / 'cache'}")
            known = (each for each, url in repositories(reading).items() if url.rstrip("/") == repo.rstrip("/"))
            if added := next(known, None):  # Helm keeps a repository's login under its name
                run([helm, "repo", "update", cache, "--", added], reading, what=what)
                reference = f"{added}/{chart.chart}"
            else:
                flags += [f"--repo={repo}", f"--repository-config={scratch / 'none.yaml'}"]
                reference = chart.chart
        run([helm, "pull", *flags, f"--destination={scratch}", "--", reference], reading, what=what)
        return reading.data(next(path for path in scratch.iterdir() if path.is_file()))


def repositories(reading: Reading) -> dict[str, str]:
    """The URLs that the user gave to `helm repo add`, by name."""
    try:
        listing = run([find_helm("a chart repository"), "repo", "list", "--output=json"], reading, what="helm")
    except InputError:  # older Helms fail if there are none
        return {}
    return {each.name: each.url for each in msgspec.json.decode(listing, type=list[_Repository])}
