"""Seeded Flux repositories, and seeded expressions for substitution."""

import json

from tests.builders import config_map, secret, service, thing, workload
from tests.repositories.flux.objects import as_text, below, controller, kustomization

VARIABLES = {"HOST": "shop.eu.example.com", "N": "5", "ON": "true", "EMPTY": "", "ROUTE": "a/b/c.tar.gz", "U": "Éclair"}
# kustomize and kubectl read many of these differently, and substitution changes the type of some.
SCALARS = (
    *("1.x", "1.2.0", "0x", "1e999", "0b2", "089", "0o7", "+", "+1", "=", ".5", "1d", "10m", "9" * 20, "-0"),
    *("plain", "yes", "'no'", "On", "0644", "1e3", "1_000", "0x1F", "1.10", "-7", "2024-01-02", "~", "12:30", '""'),
    *("'${N}'", '"${ON}"', "${HOST}", "v${N}", "$$HOME and $HOME", "$${HOST}", "${ZONE:=one two}", "'*${HOST}'"),
    *(
        "'${HOST}: x'",
        "é 😀 ${N}",
        "[a, '${N}']",
        "{'${HOST}': b}",
        '"one\\n${N}\\n"',
        "${EMPTY}",
        "word " * 30 + "${N}",
    ),
)


def expression(random, depth=0):
    def word():
        if depth < 2 and random.random() < 0.2:
            return expression(random, depth + 1)
        return random.choice(("a", "*.", ".*", "*/", "?", "[a-s]*", "e", r"\/", "$$", "x y", "1", "3", " -2", "-2", ""))

    name = random.choice([*VARIABLES, "UNSET"])
    operator = random.choice(("", "=", ":=", ":-", ":+", ":?", ":", "#", "##", "%", "%%", "/", "//", "/#", "/%", "^"))
    if operator == "^":
        return random.choice(("${#%s}", "${%s^}", "${%s^^}", "${%s,}", "${%s,,}", "${%s-a}", "${%s.a}", "$$%s")) % name
    if operator.startswith("/"):
        return f"${{{name}{operator}{word()}/{word()}}}"
    if operator == ":":
        return f"${{{name}:{random.choice(('0', '2', '40', 'x'))}{random.choice(('', ':2', ':40', ':x'))}}}"
    return f"${{{name}{operator}{word() if operator else ''}}}"


def repository(random, size):
    """Files, and the names of the Kustomizations, each of which is in cluster/NAME.yaml."""
    names = [f"app{index}" for index in range(size)]
    files = {
        "parts/extra/kustomization.yaml": {
            "apiVersion": "kustomize.config.k8s.io/v1alpha1",
            "kind": "Component",
            "resources": ["extra.yaml"],
            "labels": [{"pairs": {"extra": "on"}}],
        },
        "parts/extra/extra.yaml": config_map("extra", host="${HOST}"),
        "cluster/flux.yaml": controller("1.8.5"),  # as in the `flux` that the tests run
        "parts/loose.yaml": config_map("loose"),
    }
    for name in names:
        files |= below(name, _folder(random, name))
        files[f"cluster/{name}.yaml"] = kustomization(name, f"./{name}", **_spec(random))
    return files, names


def _some(random, options, chance=0.4):
    return {key: value for key, value in options.items() if random.random() < chance}


def _folder(random, name):
    fields = "".join(f"  f{index}: {random.choice(SCALARS)}\n" for index in range(random.randrange(1, 6)))
    off = {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}
    files = {
        "web.yaml": [workload(f"{name}-web"), service(f"{name}-web")],
        "deep/er/widget.yml": f"{as_text(thing('example.com/v1', 'Widget', name))}spec:\n{fields}",
        **_some(
            random,
            {
                ".hidden/login.yaml": secret(f"{name}-login", password="${HOST}"),
                "script.yaml": thing("v1", "ConfigMap", f"{name}-script", annotations=off, data={"a": "${a[@]} $$"}),
                "space.yaml": thing("v1", "Namespace", f"{name}-space"),
                "list.yaml": {"apiVersion": "v1", "kind": "List", "items": [config_map(f"{name}-listed")]},
            },
        ),
    }
    resources = list(files)
    if random.random() < 0.4:
        files |= {"base/kustomization.yaml": {"resources": ["a.yaml"], "nameSuffix": "-base"}}
        files |= {"base/a.yaml": config_map(name), "base/unlisted.yaml": config_map("unlisted")}
        resources.append("base")
    if random.random() < 0.5:
        return files | {"not-read.json": json.dumps(config_map("json")), "notes.txt": "text"}
    own = {
        "resources": [*resources, "../parts/loose.yaml"],
        "namespace": "own",
        "namePrefix": "own-",
        "nameSuffix": "-own",
        "images": [{"name": "app", "newName": "own/app", "digest": f"sha256:{'a' * 64}"}],
        "configMapGenerator": [{"name": f"{name}-made", "literals": ["host=${HOST}"]}],
        "patches": [_replicas(3)],
        "unknownField": 1,
    }
    return files | {"kustomization.yaml": {"resources": resources} | _some(random, own, random.choice((0, 0.4)))}


def _replicas(count):
    patch = json.dumps([{"op": "add", "path": "/spec/replicas", "value": count}])
    return {"target": {"kind": "Deployment"}, "patch": patch}


def _spec(random):
    options = {
        "targetNamespace": "target",
        "namePrefix": "eu-",
        "nameSuffix": "-x",
        "patches": [_replicas(2)],
        "components": ["../parts/extra"],
        "images": [{"name": "app", **random.choice(({"newTag": "2"}, {"newName": "new/app"}))}],
    }
    spec = _some(random, options, random.choice((0, 0.5)))
    return spec | _some(random, {"postBuild": {"substitute": random.choice((VARIABLES, VARIABLES, {}))}}, 0.7)
