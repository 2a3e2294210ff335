"""Files from http(s) URLs, within the limits on size and time."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import aiohttp

from moorage.errors import InputError
from moorage.sources import limits


def public_name(url: str) -> str:
    """The URL without the parts that may hold credentials."""
    return re.split("[?#]", re.sub("://[^/]*@", "://", url, count=1))[0]


def download(url: str, budget: limits.Budget) -> bytes:
    if not _is_valid(url):  # then no part of it is known to be safe to print
        raise InputError("a source's URL is not valid; percent-encode special characters in its password")
    with ThreadPoolExecutor(1) as thread:  # the caller's thread may have an event loop of its own
        return thread.submit(asyncio.run, _download(url, budget)).result()


def _is_valid(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


async def _download(url: str, budget: limits.Budget) -> bytes:
    name, chunks = public_name(url), []
    timeout = aiohttp.ClientTimeout(total=limits.DOWNLOAD_SECONDS)
    try:
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session, session.get(url) as response:
            if response.status != 200:
                raise InputError(f"cannot download {name}: the server answered {response.status} {response.reason}")
            async for chunk in response.content.iter_chunked(limits.MIB):
                budget.count_bytes(len(chunk), name)
                chunks.append(chunk)
    except TimeoutError:
        raise InputError(f"cannot download {name} within the limit of {limits.DOWNLOAD_SECONDS:g} s") from None
    except aiohttp.ClientConnectorError as error:
        raise InputError(f"cannot download {name}: {error}") from None
    except (aiohttp.ClientError, ValueError) as error:  # these messages repeat the whole URL
        raise InputError(f"cannot download {name}: {type(error).__name__}") from None
    return b"".join(chunks)
