"""Paths, differences and the scrubbing of Secret values."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage import InputError
from moorage.engine.ssa.diff import differences
from moorage.manifest.paths import Named, expand, parse_path, show_path, value_at, with_value

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
keys = st.sampled_from(["a", "b", "name", "x.y/z"])
values = st.recursive(
    st.sampled_from([0, 1, "", "a", "b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=12,
)


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("spec.replicas", ("spec", "replicas")),
        (".spec.ports[0]", ("spec", "ports", 0)),
        ("spec.containers[name=web].image", ("spec", "containers", Named("name", "web"), "image")),
        ('metadata.annotations["example.com/a"]', ("metadata", "annotations", "example.com/a")),
        ("webhooks[*].rules", ("webhooks", ..., "rules")),
        ("data.*", ("data", ...)),
    ],
)
def test_paths_are_read(text, path):
    assert parse_path(text) == path


@seeded
@given(st.text('ab.[]"=*0\\ u', max_size=12))
def test_any_text_is_a_path_or_a_clear_error(text):
    with suppress(InputError):
        path = parse_path(text)
        assert parse_path(show_path(path)) == path


@seeded
@given(st.lists(st.text(max_size=5) | st.integers(0, 99), min_size=1, max_size=4))
def test_a_printed_path_reads_back(segments):
    assert parse_path(show_path(tuple(segments))) == tuple(segments)


@seeded
@given(values, values)
def test_differences_name_exactly_what_differs(before, after):
    before, after = {"spec": before}, {"spec": after}
    found = list(differences(before, after))
    assert bool(found) == (before != after)
    for path, old, new in found:
        assert (value_at(before, path), value_at(after, path)) == (old, new) and old != new


@seeded
@given(values)
def test_setting_a_field_leaves_the_original_alone(value):
    body, text = {"spec": value}, repr({"spec": value})
    for path in expand(("spec", ..., ...), body):
        if not any(isinstance(segment, Named) for segment in path):
            assert value_at(with_value(body, path, "new"), path) == "new"
    assert repr(body) == text
