import random

import pytest

from moorage import InputError
from moorage.manifest.durations import parse_duration
from moorage.manifest.selectors import matches, parse_selector

LABELS = {"app": "web", "example.com/tier": "front", "empty": "", "size": "3"}


@pytest.mark.parametrize(
    ("text", "selects"),
    [
        *((text, True) for text in ("", "app", "app=web", " app == web , !canary", "absent!=x", "empty=", "size>2")),
        *((text, True) for text in ("example.com/tier in (front, back),app notin (db)", "absent notin (x)")),
        *((text, False) for text in ("app=db", "!app", "absent", "app=", "app=web,size<3", "app>1", "app in ()")),
    ],
)
def test_selectors_select_as_kubectl_does(text, selects):
    assert matches(parse_selector(text), LABELS) is selects


@pytest.mark.parametrize("text", ["=", "a=b,", ",a", "a b", "a=b=c", "a in b", "a in (b", "!a=b", "a=$", "-a", "a>b"])
def test_malformed_selectors_are_refused(text):
    with pytest.raises(InputError, match="invalid label selector"):
        parse_selector(text)


def test_both_halves_of_a_label_selector_count():
    selector = {"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "size", "operator": "Exists"}]}
    assert matches(selector, LABELS)
    assert not matches(selector, {"app": "web"})
    assert not matches(selector, {"size": "3"})


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("250ms", 0.25), ("1.5h", 5400), ("45", 45), ("0", 0)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "1d", "-5s", "1m30", "1 m", "inf", "nan", "1e9", "9" * 400])
def test_malformed_durations_are_refused(text):
    with pytest.raises(InputError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("use", "pieces"),
    [
        (lambda text: matches(parse_selector(text), LABELS), [*"=!,() <>/é\n", "app", "size", " in ", "notin", "3"]),
        (parse_duration, [*"0123.smhµ -", "ms"]),
    ],
)
def test_any_text_gets_an_answer_or_a_clear_error(use, pieces):
    chance, outcomes = random.Random(0), set()
    for _ in range(3000):
        try:
            use("".join(chance.choices(pieces, k=chance.randint(1, 6))))
            outcomes.add("answer")
        except InputError:
            outcomes.add("error")
    assert outcomes == {"answer", "error"}
