import pytest

import moorage
from moorage import InputError, Manifest
from tests.builders import config_map, inside, thing


def rendered(*objects, **options):
    manifest = moorage.render(Manifest(objects), **options)
    return [body.get("data") for body in manifest], manifest.warnings


def test_each_override_is_noted_with_what_it_replaced():
    data, notes = rendered(
        config_map("config-logging", level="info"), config={"logging": {"level": "debug", "new": ""}}
    )
    assert data == [{"level": "debug", "new": ""}]
    assert notes == (
        'config: ConfigMap config-logging: level = "debug" (was "info")',
        'config: ConfigMap config-logging: new = "" (was not set)',
    )


def test_the_exact_name_wins_over_the_short_form():
    assert rendered(config_map("a"), config_map("config-a"), config={"a": {"k": "v"}})[0] == [{"k": "v"}, {}]


def test_a_name_in_several_namespaces_must_be_qualified():
    both = config_map("config-a"), inside("other", config_map("config-a"))
    with pytest.raises(InputError, match="write default/config-a or other/config-a"):
        rendered(*both, config={"a": {"k": "v"}})
    assert rendered(*both, config={"other/a": {"k": "v"}})[0] == [{}, {"k": "v"}]


def test_a_wrapped_config_map_and_a_binary_key_are_overridden():
    inner = thing("v1", "ConfigMap", "a", binaryData={"k": "eA=="})
    wrapper = thing("appcontroller.k8s/v1alpha1", "Definition", "d", configmap=inner)
    [body] = moorage.render(Manifest([wrapper]), config={"a": {"k": "v"}})
    assert (body["data"], body["binaryData"]) == ({"k": "v"}, {})


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"netwrok": {"k": "v"}}, "no ConfigMap netwrok; did you mean config-network"),
        ({"network": {"k": 1}}, "is a number, not a string"),
        ({"network": {"a b": "v"}}, "cannot be a key"),
        ({"network": "k=v"}, "not a mapping"),
    ],
)
def test_mistakes(config, complaint):
    with pytest.raises(InputError, match=complaint):
        rendered(config_map("config-network"), config=config)
