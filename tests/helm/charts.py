"""Charts for tests: from given templates, or from a seed."""

import random

import yaml

from tests.builders import annotated, config_map, job, secret, service, thing, workload

MOMENTS = [f"{when}-{what}" for when in ("pre", "post") for what in ("install", "upgrade", "rollback", "delete")]
ENCODED = ["YQ==", "", "{{ .Chart.Version | b64enc }}"]
POLICIES = ["before-hook-creation", "hook-succeeded", "before-hook-creation,hook-failed", "hook-succeeded,hook-failed"]


def hook(body, moments, **more):
    marks = {f"helm.sh/hook-{key.replace('_', '-')}": str(value) for key, value in more.items()}
    return annotated(body, {"helm.sh/hook": moments} | marks)


def labelled_job(name, **more):
    """A Job with no labels gets its pods' from the server. Under moorage it always has one."""
    body = job(name, **more)
    return body | {"metadata": body["metadata"] | {"labels": {"app": name}}}


def write_chart(folder, *templates, version="1.0.0", values=None, files=None):
    """A template is text, or an object whose strings may hold Helm's actions."""
    files = {
        "Chart.yaml": {"apiVersion": "v2", "name": folder.name, "version": version},
        "values.yaml": values or {},
        **{f"templates/{number}.yaml": template for number, template in enumerate(templates)},
        **(files or {}),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content, width=999))
    return folder


def generated(folder, seed):
    """Two versions of a chart, which have some objects and some hooks in common."""
    dice = random.Random(seed)
    hooks = [_random_hook(dice, number) for number in dice.sample(range(20), 8)]
    kept = annotated(config_map("kept"), {"helm.sh/resource-policy": "keep"})
    return [
        write_chart(
            folder / str(number) / "app", *_random_objects(dice), *dice.sample(hooks, 6), *more, version=f"{number}.0.0"
        )
        for number, more in ((1, []), (2, [kept]))  # Helm 3 cannot roll back to a kept object that was dropped
    ]


def _random_hook(dice, number):
    name = f"hook-{number}"
    body = dice.choice([config_map(name, k="{{ .Release.Revision }}"), secret(name, k="v"), labelled_job(name)])
    marks = {"weight": dice.choice([-5, 0, 1, 10]), "delete_policy": dice.choice(POLICIES)}
    moments = ",".join(dice.sample(MOMENTS, dice.randint(1, 3)))
    return hook(body, moments, **{key: value for key, value in marks.items() if dice.random() < 0.7})


def _random_objects(dice):
    def some(*keys):
        texts = ["", "a", "b", "{{ .Release.Revision }}", "{{ .Release.IsUpgrade }}", "{{ .Chart.Version }}"]
        return {key: dice.choice(texts) for key in keys if dice.random() < 0.7}

    container = {"env": [{"name": key, "value": value} for key, value in some("A", "B", "C").items()]}
    ports = [{"name": f"p{port}", "port": port} for port in sorted(dice.sample([80, 443, 8080], dice.randint(1, 2)))]
    objects = [
        *(config_map(f"settings-{number}", **some("x", "y", "z")) for number in range(3)),
        # Not `stringData`: Helm leaves its dropped keys in the Secret, and moorage removes them.
        thing("v1", "Secret", "login", data={key: dice.choice(ENCODED) for key in some("user", "password")}),
        thing("v1", "ServiceAccount", "app", labels=some("tier"), annotations=some("note")),
        service("web", ports=ports),
        workload("web", pods={"image": f"app:{dice.randint(1, 2)}", "container": container}),
    ]
    return [config_map("anchor", version="{{ .Chart.Version }}"), *(each for each in objects if dice.random() < 0.75)]
