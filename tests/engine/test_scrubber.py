"""Hiding a value must not garble the text around it, which would also give it away."""

from moorage import Manifest
from moorage.engine.scrubber import Scrubber
from tests.builders import config_map, secret


def test_a_short_value_is_hidden_only_as_a_word():
    (definition,) = Manifest([secret("s", k="v")]).definitions
    assert Scrubber([definition])('invalid value "v"', definition.ref) == 'invalid value "(hidden)"'


def test_a_value_that_names_an_object_stays():
    objects = Manifest([secret("s", user="postgres", password="hunter2-long"), config_map("postgres-init")])
    assert Scrubber(objects.definitions)("postgres-init: hunter2-long") == "postgres-init: (hidden)"


def test_the_value_before_a_rotation_is_hidden_once_seen():
    scrub = Scrubber(Manifest([secret("s", k="new-password")]).definitions)
    assert scrub("old-password") == "old-password"
    scrub.learn(*Manifest([secret("s", k="old-password")]))
    assert scrub("old-password, new-password") == "(hidden), (hidden)"
