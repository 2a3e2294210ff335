"""Sources with settings of their own, and the fetcher that releases share."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from moorage import InputError, Sources
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import prefetch
from moorage.sources.project.sources import ChartSource, GitSource
from tests.sources.inputs import chart, config, data, manifest, part, read, refusal, versions


def test_each_chart_has_its_own_values_and_then_the_releases(tree, tools):
    shown = config("{{ .Chart.Name }}", "all: {{ toJson .Values | quote }}")
    tree(part("one") | part("two") | {"one/templates/map.yaml": shown, "two/templates/map.yaml": shown})
    found = manifest(ChartSource("one", values={"a": 1, "b": 1}, set="c=1"), "two", values={"b": 2})
    assert [each["data"]["all"] for each in found] == ['{"a":1,"b":2,"c":1}', '{"b":2}']


def test_a_chart_has_its_own_repository_and_version(tree, web, publish):
    publish("1.0.0", "2.0.0")
    assert versions(ChartSource("db", repo=web.url, version="^1"), repo=f"{web.url}/other") == {"db": "1.0.0"}
    assert versions(ChartSource("db", version="^1"), repo=web.url, chart_version="2.0.0") == {"db": "2.0.0"}
    web.pages["/download"] = web.pages["/db-1.0.0.tgz"]
    assert versions(ChartSource(f"{web.url}/download")) == {"db": "1.0.0"}
    assert "confined source" in refusal(ChartSource("db", repo=web.url), root=tree({}))


def test_a_chart_source_must_be_a_chart_and_hides_its_values(tree, tools):
    tree(chart("app", "a: {{ fail .Values.pin }}") | {"plain/a.yaml": config("a")})
    assert refusal(ChartSource("plain")).startswith("plain is not a chart")
    assert "hunter2" not in refusal(ChartSource("app", set="pin=hunter2"))


def test_a_range_gives_every_reader_the_same_chart(web, publish):
    publish("1.0.0")
    sources, fetcher = Sources(ChartSource("db", repo=web.url, version="^1")), Fetcher()
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda _: read(sources, fetcher), range(2))
    publish("1.1.0")
    assert first == second == read(sources, fetcher)
    assert [path for path, _ in web.requests] == ["/index.yaml", "/db-1.0.0.tgz"]


def test_sources_and_values_are_fetched_at_the_same_time(tree, web, tools):
    all_three = threading.Barrier(3, timeout=60)

    def page(request):
        all_three.wait()
        request.send_response(200)
        request.end_headers()
        request.wfile.write(config("a").encode())

    tree(chart("app"))
    web.pages |= dict.fromkeys(["/a", "/b", "/values"], page)
    one, two = Sources(f"{web.url}/a"), Sources([f"{web.url}/b", "app"], values=f"{web.url}/values")
    prefetch([one, two, one], (fetcher := Fetcher()))
    assert len(read(two, fetcher)) == 2
    assert len(web.requests) == 3


def test_a_source_that_fails_is_named_and_not_asked_again(web):
    sources, fetcher = Sources(f"{web.url}/a.yaml?token=hunter2"), Fetcher()
    for _ in range(2):
        with pytest.raises(InputError, match=f"^cannot download {web.url}/a.yaml: the server answered 404"):
            prefetch([sources], fetcher)
    assert len(web.requests) == 1


@pytest.mark.parametrize("kind", [str, GitSource])
def test_a_stopped_fetcher_gives_up_on_a_silent_server(git, kind):
    fetcher = Fetcher()
    with ThreadPoolExecutor() as thread:
        fetching = thread.submit(prefetch, [Sources(kind(f"{git.url}/hang"))], fetcher)
        while not (git.asked or fetching.done()):
            wait([fetching], timeout=0.01)
        fetcher.stop()
        assert str(fetching.exception()) == f"the run ended before {git.url}/hang was fetched"


def test_every_reader_gets_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(config("a").encode())))
    fetcher = Fetcher()
    assert [len(read(Sources("-"), fetcher)) for _ in range(2)] == [1, 1]


def test_values_and_output_may_be_larger_than_a_pipe(tree, tools):
    tree(chart("app", "a: {{ .Values.a }}"))
    assert data("app", values={"a": "a" * 300_000}) == {"a": "a" * 300_000}
