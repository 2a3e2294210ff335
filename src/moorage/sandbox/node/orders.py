"""What a pod's annotations tell the simulated node to do."""

from dataclasses import dataclass

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Json, annotations_of
from moorage.manifest.durations import parse_duration

PREFIX = "sandbox.moorage.dev/"
FAILURES = ("ImagePullBackOff", "CrashLoopBackOff", "Error", "Unhealthy")
USUAL_START = 0.2  # seconds
_KEYS = ("crashes", "fail", "log", "start-after", "webhook-after")


@dataclass(frozen=True)
class Orders:
    fail: str = ""
    crashes: int = 0
    log: str = ""
    start_after: float = USUAL_START
    webhook_after: float = 0.0
    mistake: str = ""  # why the annotations cannot be followed


def orders_of(pod: Json) -> Orders:
    given = {key.removeprefix(PREFIX): value for key, value in annotations_of(pod).items() if key.startswith(PREFIX)}
    for key in given.keys() - _KEYS:
        return Orders(mistake=f"unknown annotation {PREFIX}{key}{did_you_mean(key, _KEYS)}")
    if given.get("fail", "") not in ("", *FAILURES):
        return Orders(mistake=f"{PREFIX}fail must be one of {', '.join(FAILURES)}")
    if not given.get("crashes", "0").isdecimal():
        return Orders(mistake=f"{PREFIX}crashes must be a whole number")
    try:
        return Orders(
            fail=given.get("fail", ""),
            crashes=int(given.get("crashes", "0")),
            log=given.get("log", ""),
            start_after=parse_duration(given.get("start-after", str(USUAL_START))),
            webhook_after=parse_duration(given.get("webhook-after", "0")),
        )
    except InputError as error:
        return Orders(mistake=f"a {PREFIX} annotation is wrong: {error}")
