from moorage.manifest.crds import drop_nulls, has_nulls
from tests.builders import config_map, crd, pod, widget

FREE = {"x-kubernetes-preserve-unknown-fields": True}


def test_text_that_says_null_is_no_null():
    assert not has_nulls(config_map("a", k='{"x":null}'))
    assert all(has_nulls(config_map("a", k=value)) for value in (None, [None], [1, None], {"x": None}))


def test_built_in_kinds_lose_nulls_and_keep_empty_mappings():
    volumes = [{"name": "v", "emptyDir": {}}]
    given = pod("p", container={"env": None, "args": ["a", None]}, volumes=volumes)
    assert drop_nulls(given, None) == pod("p", container={"args": ["a"]}, volumes=volumes)


def test_custom_resources_keep_nulls_where_nullable_or_free_form():
    text = {"type": "string"}
    properties = {
        "strict": text,
        "nullable": text | {"nullable": True},
        "free": FREE | {"properties": {"known": text}},
        "map": {"additionalProperties": text | {"nullable": True}},
        "list": {"items": text},
    }
    kept = {"nullable": None, "free": {"any": [None, {"x": None}]}, "map": {"k": None}, "list": ["a"]}
    given = widget(
        "example.com", **kept | {"strict": None, "list": ["a", None], "free": kept["free"] | {"known": None}}
    )
    assert drop_nulls(given, {"properties": {"spec": {"properties": properties}}}) == widget("example.com", **kept)


def test_metadata_is_never_free_form():
    given = widget("example.com", x=None)
    assert drop_nulls(given | {"metadata": {"name": "w", "finalizers": None}}, FREE) == given


def test_a_crd_keeps_nulls_in_its_enums_and_defaults():
    field = {"enum": ["a", None], "default": {"x": None}}
    given = crd("example.com", spec={"properties": {"default": field | {"description": None}}})
    assert drop_nulls(given, None) == crd("example.com", spec={"properties": {"default": field}})
