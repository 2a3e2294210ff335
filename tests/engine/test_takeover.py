"""Field sets and field takeover: their laws, and that a foreseen result is the server's."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.engine.ssa.fieldsets import extras, holding, holds, union, within, without
from moorage.engine.ssa.managers import MANAGER, applied_by, entries, fields_of
from moorage.engine.ssa.takeover import Takeover, foreseen, taken_over
from tests.builders import crd, widget

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
fields = st.lists(st.sampled_from(["f:a", "f:b", 'k:{"name":"c"}']), min_size=1, max_size=3).map(tuple)
members = st.frozensets(fields, max_size=6)


def set_of(members):
    return union(*map(holding, sorted(members)))


def members_of(fields, above=()):
    own = {above} if above and (not fields or "." in fields) else set()
    return own.union(*(members_of(inner, (*above, key)) for key, inner in fields.items() if key != "."))


def below(members, *fields):
    return {member for member in members if any(member[: len(field)] == field for field in fields)}


@seeded
@given(members, members)
def test_a_union_has_the_members_of_both(left, right):
    assert members_of(union(set_of(left), set_of(right))) == left | right


@seeded
@given(members, fields)
def test_within_and_without_split_a_set(members, field):
    inside = below(members, field)
    assert members_of(within(set_of(members), field)) == inside
    assert members_of(without(set_of(members), field)) == members - inside
    assert holds(set_of(members), field) == (bool(inside) if field[-1].startswith("f:") else field in members)


@seeded
@given(st.fixed_dictionaries(dict.fromkeys((MANAGER, "helm", "controller"), members)), members, members, st.booleans())
def test_a_takeover_moves_just_the_seized_and_the_adopted_fields(owned, seized, spared, adopt):
    managed = [{"manager": name, "operation": "Apply", "fieldsV1": set_of(owned[name])} for name in owned]
    live = {"apiVersion": "v1", "metadata": {"managedFields": managed}}
    after = taken_over(live, Takeover(tuple(seized), tuple(spared)), adopt=adopt)
    adopted = owned["helm"] - below(owned["helm"], *spared) if adopt else set()
    assert (after is None) == (not seized and not adopted)
    expected = {name: owned[name] - below(owned[name], *seized) for name in ("helm", "controller")}
    expected |= {"helm": expected["helm"] - adopted, MANAGER: owned[MANAGER] | seized | adopted}
    found = {entry["manager"]: members_of(entry["fieldsV1"]) for entry in after or managed}
    assert {name: found.get(name, set()) for name in owned} == expected


def mapping(**properties):
    return {"type": "object", "properties": properties}


def listing(kind, items, **more):
    return {"type": "array", "items": items, "x-kubernetes-list-type": kind, **more}


TEXT = {"type": "string"}
ITEM = mapping(name=TEXT, a=TEXT, b=TEXT) | {"required": ["name"]}
SCHEMA = mapping(
    a=TEXT,
    block=mapping(a=TEXT, inner=mapping(a=TEXT, b=TEXT)),
    whole=mapping(a=TEXT, b=TEXT) | {"x-kubernetes-map-type": "atomic"},
    keyed=listing("map", ITEM, **{"x-kubernetes-list-map-keys": ["name"]}),
    set=listing("set", TEXT),
    atomic=listing("atomic", TEXT),
)


def value_of(schema, chance):
    if schema is TEXT:
        return chance.choice("xy")
    if schema["type"] == "array":
        names = chance.sample("pqr", chance.randint(1, 3))
        return [name if schema["items"] is TEXT else value_of(ITEM, chance) | {"name": name} for name in names]
    keys = chance.sample(sorted(schema["properties"]), chance.randint(1, len(schema["properties"])))
    return {key: value_of(schema["properties"][key], chance) for key in keys}


def unordered(spec):
    """Where a merge puts other managers' items is the server's choice."""
    return spec | {
        key: sorted(json.dumps(i, sort_keys=True) for i in spec[key]) for key in spec.keys() & {"keyed", "set"}
    }


@pytest.mark.parametrize("is_merged", [False, True])
async def test_what_is_foreseen_is_what_the_server_does(release, is_merged):
    await release.apply(crd(release.group, spec=SCHEMA))
    resource, client, compared = (
        (await release.client.discover()).find(release.group, "Widget", "v1"),
        release.client,
        0,
    )
    for seed in range(40):
        chance = random.Random(seed)
        *earlier, body = (widget(release.group, f"w{seed}", **value_of(SCHEMA, chance)) for _ in range(4))
        for each in *earlier, body:
            each["metadata"]["namespace"] = release.namespace
        live = await client.create(resource, earlier[0], manager="helm")
        for manager, each in zip(chance.sample([MANAGER, "controller"], 2), earlier[1:], strict=True):
            live = await client.apply(resource, each, manager=manager)
        seized = tuple(field for field in extras(live, body, fields_of(*entries(live))) if chance.random() < 0.4)
        if not (managed := taken_over(live, Takeover(seized), adopt=chance.random() < 0.5)):
            continue
        start = await client.apply(resource, body, manager=MANAGER, dry_run=True) if is_merged else live
        expected = foreseen(start, body, managed, is_merged=is_merged)
        await client.patch(resource, release.namespace, f"w{seed}", {"metadata": {"managedFields": managed}})
        after = await client.apply(resource, body, manager=MANAGER)
        assert unordered(after["spec"]) == unordered(expected["spec"]), seed
        assert not list(extras(after, body, fields_of(applied_by(after)))), seed
        compared += 1
    assert compared > 20
