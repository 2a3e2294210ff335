"""Notifies an Install's webhooks of each change of its state. No run ever waits for a webhook."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
from yarl import URL

from moorage.errors import InputError, MoorageError
from moorage.kube.client import connect
from moorage.operator import references
from moorage.operator.config import FIRST_RETRY, LONGEST_RETRY, Settings, backoff
from moorage.operator.install import Install, Key, Notify
from moorage.operator.logs import log
from moorage.operator.notifications import body_of, format_of
from moorage.operator.reasons import Reason
from moorage.operator.recorder import Recorder
from moorage.operator.status import Condition
from moorage.sources.fetch.download import checked_url, session_for
from moorage.sources.fetch.policy import Policy

CONDITION = "Notified"
MOST_WAITING = 20  # for one webhook; then the oldest are dropped
SECONDS = 10.0
_TRY_AGAIN = (408, 425, 429)  # every other status below 500 would be the same the next time

_Message = tuple[Install, Condition]


class _RefusedError(InputError):
    """The server will never take this message."""


@dataclass
class _Outbox:
    waiting: deque[_Message] = field(default_factory=lambda: deque(maxlen=MOST_WAITING))
    task: asyncio.Task[None] | None = None
    error: str = ""


class Notifier:
    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        self._settings, self._recorder = settings, recorder
        self._installs: dict[Key, Install] = {}
        self._outboxes: dict[Key, dict[Notify, _Outbox]] = {}

    async def offer(self, install: Install, condition: Condition, *, is_change: bool) -> None:
        """Queues a message after a report. A webhook that may have missed one in a restart gets the present state."""
        try:
            targets = install.spec.notify
        except InputError:
            return
        key, may_have_missed = install.key, install.condition(CONDITION).status != "True"
        known = self._outboxes.pop(key, {})
        outboxes = {target: known.get(target) or _Outbox(error=self._refusal(target)) for target in targets}
        for target in known.keys() - outboxes.keys():
            _cancel(known[target])
        self._installs.pop(key, None)
        if outboxes:
            self._installs[key], self._outboxes[key] = install, outboxes
        for target, outbox in outboxes.items():
            is_wanted = not target.events or {condition.state, condition.reason}.intersection(target.events)
            if is_wanted and (is_change or (may_have_missed and target not in known)):
                outbox.waiting.append((install, condition))
                if not outbox.task or outbox.task.done():
                    outbox.task = asyncio.create_task(self._deliver(key, target, outbox))
        await self._report(install)

    def forget(self, key: Key) -> None:
        self._installs.pop(key, None)
        for outbox in self._outboxes.pop(key, {}).values():
            _cancel(outbox)

    async def _deliver(self, key: Key, target: Notify, outbox: _Outbox) -> None:
        """Posts the oldest message until it is accepted, refused for good, or pushed out by newer ones."""
        failures = 0
        while outbox.waiting:
            message = outbox.waiting[0]
            try:
                await self._post(self._installs[key], target, message)
                outbox.error, failures = "", 0
            except _RefusedError as error:
                outbox.error, failures = f"{error}, so the message was dropped", 0
                log(outbox.error, level="warning", install=key)
            except MoorageError as error:
                outbox.error, failures = str(error), failures + 1
            if not failures and outbox.waiting[0] is message:
                outbox.waiting.popleft()
            with suppress(MoorageError):  # the next report writes the condition again
                if install := await self._recorder.current(self._installs[key]):
                    await self._report(install)
            if failures:
                await asyncio.sleep(backoff(failures - 1, FIRST_RETRY, LONGEST_RETRY))

    async def _report(self, install: Install) -> None:
        outboxes = self._outboxes.get(install.key, {}).values()
        if errors := [each.error for each in outboxes if each.error]:
            failed = Condition("Rejected", Reason.NOTIFICATION_FAILED, "; ".join(errors))
            await self._recorder.set_condition(install, CONDITION, failed)
        elif not any(each.waiting for each in outboxes):
            delivered = Condition("Accepted", Reason.NOTIFICATIONS_DELIVERED, "no notification is waiting")
            await self._recorder.set_condition(install, CONDITION, delivered if outboxes else None)

    async def _post(self, install: Install, target: Notify, message: _Message) -> None:
        address, headers = target.url, {}
        if target.secret_ref:
            async with connect(self._settings.cluster_as(install.account)) as tenant:
                data = await references.secret(tenant, install, target.secret_ref, "notifications")
            address = references.text_in(data, "url") or address
            if not (address and data.keys() & {"url", "token"}):
                lacking = "url or token" if address else "url"
                raise InputError(f"Secret {install.key.namespace}/{target.secret_ref.name} needs the key {lacking}")
            if token := references.text_in(data, "token"):
                headers["Authorization"] = f"Bearer {token}"
        url = self._allowed(address)
        body = body_of(*message, target.format or format_of(str(url)))
        try:
            async with (
                asyncio.timeout(SECONDS),
                session_for(url) as session,
                session.post(url, json=body, headers=headers, allow_redirects=False) as response,
            ):
                if 200 <= response.status < 300:
                    return
                why = f"the server answered {response.status}"
                if response.status < 500 and response.status not in _TRY_AGAIN:
                    raise _RefusedError(f"cannot notify {url.origin()}: {why}")
        except aiohttp.ClientConnectorError as error:
            why = error.strerror or type(error).__name__
        except TimeoutError:
            why = f"no answer within {SECONDS:g} s"
        except (aiohttp.ClientError, ValueError, EOFError, OSError) as error:  # these messages repeat the whole URL
            why = type(error).__name__
        raise InputError(f"cannot notify {url.origin()}: {why}")

    def _refusal(self, target: Notify) -> str:
        """Why the URL is not allowed, if so. A webhook for failures alone is thus refused before there is one."""
        try:
            if not target.secret_ref:
                self._allowed(target.url)
        except InputError as error:
            return str(error)
        return ""

    def _allowed(self, address: str) -> URL:
        """The address as a URL, if it is allowed. A webhook's path is often its password, so no error shows it."""
        try:
            return checked_url(address, Policy(allow_urls=self._settings.allow_notify))
        except InputError:
            host = "a URL that is not valid"
            with suppress(ValueError, IndexError):
                host = "that URL" if "@" in address else f"that URL of {URL(address).origin()}"
            advice = "whoever runs the operator can allow it with --allow-notify"
            raise InputError(f"notifying {host} is not allowed; {advice}") from None


def _cancel(outbox: _Outbox) -> None:
    if outbox.task:
        outbox.task.cancel()
