"""Charts from repositories such as s3://…, which only the user's Helm plugins can reach."""

import asyncio
import os
import tempfile
from pathlib import Path

from moorage.errors import InputError
from moorage.sources.fetch.remote import ChartRepository
from moorage.sources.process import started
from moorage.sources.urls import without_credentials


async def pull_with_plugin(repository: ChartRepository, name: str, version: str | None) -> bytes:
    async def helm(*arguments: str) -> None:
        with started(["helm", *arguments], what=f"helm, which {repository.asked} needs,", env=os.environ) as child:
            if await asyncio.to_thread(child.process.wait):
                raise InputError(
                    f"helm pull {name} from {repository.asked} failed: {without_credentials(child.errors())}"
                )

    with tempfile.TemporaryDirectory(prefix="moorage-") as scratch:
        cache = f"--repository-cache={scratch}/cache"
        if repository.name:  # Helm keeps a repository's login under its name
            await helm("repo", "update", cache, "--", repository.name)
            chart = ["--", f"{repository.name}/{name}"]
        else:
            chart = [f"--repo={repository.url}", f"--repository-config={scratch}/none.yaml", "--", name]
        await helm("pull", cache, f"--version={version or ''}", f"--destination={scratch}", *chart)
        return next(path for path in Path(scratch).iterdir() if path.is_file()).read_bytes()
