"""Finding all that sources would fetch, and fetching it in parallel. Nothing is rendered or decrypted."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.locate import CHARTS, Form, is_remote, locate_one
from moorage.sources.fetch.remote import Fetched, Remote, RemoteFile
from moorage.sources.project.sources import Given, Sources, assigned_files
from moorage.sources.render.reading import Reading

AT_ONCE = 16  # each may be a Helm that holds a large repository's index in memory


def prefetch(all: Iterable[Sources], fetcher: Fetcher) -> None:
    threads = ThreadPoolExecutor(AT_ONCE)

    def start(given: Given, sources: Sources) -> list[Future[Fetched]]:
        reading = Reading(sources, fetcher=fetcher)
        with reading.hiding():
            return [threads.submit(reading.fetch, remote) for remote in _remotes(given, reading)]

    ours = (each for each in all if not each.root or each.tenant is fetcher)
    try:
        for started in [threads.submit(start, given, each) for each in ours for given in each.paths]:
            for fetching in started.result():
                fetching.result()
    except (KeyboardInterrupt, SystemExit):
        fetcher.stop()
        raise
    finally:
        threads.shutdown(cancel_futures=True)


def _remotes(given: Given, reading: Reading) -> Iterator[Remote]:
    """A git repository is fetched on the way, since the charts in it may need more."""
    for source in locate_one(given, reading):
        if source.form is Form.URL:
            yield RemoteFile(source.where)
        if source.form not in CHARTS:
            continue
        from moorage.sources.fetch.subcharts import remote_dependencies
        from moorage.sources.render.helm.values import remote_chart, settings_of

        settings = settings_of(source, reading.sources)
        files = [*settings.values, *(file for each in settings.set_file for _, file in assigned_files(each))]
        yield from (RemoteFile(file) for file in files if isinstance(file, str) and is_remote(file))
        if source.form is Form.REMOTE_CHART:
            yield remote_chart(settings, reading)
        else:
            with reading.inside(source.checkout):
                yield from remote_dependencies(Path(source.where), settings, reading)
