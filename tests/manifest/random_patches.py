"""Seeded objects of every built-in kind, and patches for them, made from the published schema itself."""

from moorage.manifest.merge_keys import MINOR_VERSION
from moorage.schemas.published import published
from tests.manifest.merge_keys_module import definitions, keys_of, type_of

TYPES = definitions(MINOR_VERSION)
KINDS = published(MINOR_VERSION).kinds
SECOND_KEYS = {"protocol": ["TCP", "UDP"], "whenUnsatisfiable": ["DoNotSchedule", "ScheduleAnyway"]}
WORDS = ["a", "b", "c", "d"]


def fields_of(name):
    fields = TYPES.get(name, {}).get("properties", {})
    if name.endswith(".ObjectMeta"):
        return {key: fields[key] for key in ("labels", "finalizers", "ownerReferences")}
    # kustomize takes `items` for a List's, and fails on a reference to another object that is not whole.
    skipped = ("apiVersion", "kind", "status", "items", "roleRef", "scaleTargetRef")
    return {key: field for key, field in fields.items() if key not in skipped}


class Maker:
    """Makes values of a type. Keys come from a few words, so that a patch's items often meet the object's."""

    def __init__(self, random, *, second_keys):
        self.random, self.second_keys = random, second_keys

    def value(self, field, depth=0):
        if "items" in field:
            return self.items(field, depth)
        if fields := fields_of(type_of(field)):
            return {key: self.value(each, depth + 1) for key, each in self.some(fields, depth)}
        if "additionalProperties" in field:
            return {key: self.random.choice(WORDS) for key in self.random.sample(WORDS, 2)}
        return self.random.randint(1, 4) if field.get("type") == "integer" else self.random.choice(WORDS)

    def some(self, fields, depth):
        """Fields at random, and most often those that lead to lists that merge."""
        for key, field in fields.items():
            is_wanted = keys_of(field) is not None or key in ("spec", "template", "jobTemplate")
            if key == "name" or (
                depth < 9 and self.random.random() < (0.7 if is_wanted else min(0.6, 2 / len(fields)))
            ):
                yield key, field

    def items(self, field, depth):
        keys, count = keys_of(field), self.random.randint(1, 3)
        if keys == ():
            return self.random.sample(WORDS, count)
        items = [self.value(field["items"], depth + 1) for _ in range(count)]
        if not keys:
            return items
        names = [1, 2, 3, 4] if "ort" in keys[0] else WORDS
        identities = [{keys[0]: name} for name in names]
        if keys[1:] and self.second_keys:
            identities = [{keys[0]: name, keys[1]: second} for name in names[:2] for second in SECOND_KEYS[keys[1]]]
        items = [{key: value for key, value in item.items() if key not in keys} for item in items]
        return [item | identity for item, identity in zip(items, self.random.sample(identities, count), strict=True)]

    def with_directives(self, patch, value, field):
        """The patch, with some of the parts that the object has too deleted or replaced."""
        luck, keys = self.random.random(), keys_of(field)
        if isinstance(patch, dict) and isinstance(value, dict):
            if luck < 0.1:
                return self.random.choice([None, {"$patch": "delete"}, patch | {"$patch": "replace"}])
            return self.in_fields(patch, value, type_of(field))
        if not (keys and value):
            return None if luck < 0.1 else patch
        if luck < 0.15:
            return self.random.choice([None, [], [{"$patch": "delete"}], [*patch, {"$patch": "replace"}]])
        changes = []
        for change in patch:
            identity = {key: change[key] for key in keys if key in change}
            item = next((item for item in value if identity.items() <= item.items()), None)
            if self.random.random() < 0.2:
                changes.append(identity | {"$patch": "delete"})
            else:
                changes.append(self.in_fields(change, item, type_of(field)) | identity if item else change)
        return changes

    def in_fields(self, patch, value, name):
        fields = fields_of(name)
        return {key: self.with_directives(each, value.get(key), fields.get(key, {})) for key, each in patch.items()}


def object_and_patch(random, api_version, kind, name):
    maker, type_name = Maker(random, second_keys=random.random() < 0.5), KINDS[api_version, kind]
    body, patch = (maker.value({"$ref": type_name}) for _ in range(2))
    patch = maker.in_fields(patch, body, type_name)
    for each in body, patch:
        metadata = {key: value for key, value in (each.get("metadata") or {}).items() if key != "$patch"}
        each |= {"apiVersion": api_version, "kind": kind, "metadata": metadata | {"name": name}}
    return body, patch


def pointers(value, path=""):
    """Each place in the value, with what is there."""
    yield path, value
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pointers(inner, f"{path}/{str(key).replace('~', '~0').replace('/', '~1')}")


def operation(random, body):
    """A JSON patch operation that can be applied to the object's spec."""
    places = list(pointers(body["spec"], "/spec"))
    (path, value), (parent_path, parent) = (
        random.choice(places[1:] or places),
        random.choice([each for each in places if isinstance(each[1], dict | list)]),
    )
    steps = ["-", 0, -1, len(parent)] if isinstance(parent, list) else ["new", "a~1b~0", *filter(str.isalpha, parent)]
    new, given = f"{parent_path}/{random.choice(steps)}", random.choice(["x", 7, True, {"a": ["b"]}, []])
    choices = [{"op": "add", "path": new, "value": given}, {"op": "test", "path": path, "value": value}]
    if path != "/spec":
        choices += [
            {"op": "remove", "path": path},
            {"op": "replace", "path": path, "value": given},
            {"op": "copy", "from": path, "path": new},
            {"op": "move", "from": path, "path": "/spec/moved"},
        ]
    if isinstance(parent, dict):
        choices += [{"op": "replace", "path": new, "value": given}]
        choices += [{"op": "test", "path": f"{parent_path}/absent", "value": None}]
    elif parent:
        choices += [{"op": "remove", "path": f"{parent_path}/-1"}]
    return random.choice(choices)
