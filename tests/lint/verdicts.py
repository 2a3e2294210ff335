"""Lint's verdicts beside the API server's. As a program, it measures the figures in docs/lint.md:

python -m tests.lint.verdicts CORPUS [MUTANTS [SEED]]

CORPUS is a folder of NAME.json.xz, each with the YAML of two versions of a product under "old" and "new".
"""

import asyncio
import json
import lzma
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

from moorage.errors import InputError
from moorage.kube.client import connect
from moorage.kube.errors import ApiError
from moorage.kube.resources import NAMESPACES
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, drop_nulls, schema_of
from moorage.manifest.lint import review
from moorage.manifest.normalise import normalised
from moorage.manifest.paths import value_at
from moorage.manifest.shape import checked, copied, objects_in
from moorage.sandbox import Sandbox
from moorage.schemas.check import Schemas
from moorage.sources.yaml.reader import read_documents
from tests.builders import thing

LARGEST_MUTANT = 30_000  # bytes; the server takes seconds over the largest CRDs
# Errors that are moorage's own, and say nothing of what the server would do.
OWN_RULES = ("status", "server-metadata", "claim-template-status", "invalid-marker")


class Judges:
    """Lint and a server, which both know the same CRDs."""

    def __init__(self, client, namespace, crds):
        self.client, self.namespace, self.crds = client, namespace, {defined_kind(crd): crd for crd in crds}

    async def start(self):
        self.schemas = Schemas(int((await self.client.version())["minor"]), map(checked, self.crds.values()))
        resource = (await self.client.discover()).find(*kinds.CRD)
        for crd in self.crds.values():  # no conversion webhook runs here
            body = drop_nulls(crd | {"spec": crd["spec"] | {"conversion": None}}, None)
            await self.client.apply(resource, normalised(checked(body), str).body, manager="test")
        while True:
            self.discovery = await self.client.discover()
            if all(self.discovery.find(*kind) for kind in self.crds):
                return self
            await asyncio.sleep(0.1)

    async def stop(self):
        resource = self.discovery.find(*kinds.CRD)
        for name in (crd["metadata"]["name"] for crd in self.crds.values()):
            await self.client.delete(resource, "", name)
            while await self.client.get(resource, "", name):
                await asyncio.sleep(0.1)

    def lint(self, body):
        findings = review([checked(body)], self.schemas.faults)
        return [each.message for each in findings if each.severity == "error" and each.rule not in OWN_RULES]

    async def server(self, body):
        """Why it refuses what an apply would send, or "". None if that is not for the object's own sake."""
        definition = normalised(checked(body), str)
        if not (resource := self.discovery.find(*definition.ref.group_kind, definition.version)):
            return None
        crd = self.crds.get(definition.ref.group_kind)
        definition = definition.with_metadata(namespace=self.namespace if resource.namespaced else None)
        sent = drop_nulls(definition.body, crd and schema_of(crd, definition.version))
        try:
            await self.client.apply(resource, sent, manager="test", dry_run=True)
        except ApiError as error:
            return error.message if error.status in (400, 422, 500) else None
        return ""


def read_corpus(file):
    for version, text in json.loads(lzma.decompress(file.read_bytes())).items():
        if version in ("old", "new"):
            yield [each.body for document in read_documents(text, file.name) for each in objects_in(document.value)]


def fields(value, above=()):
    for step, inner in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        if (*above, step) not in [("apiVersion",), ("kind",), ("status",), ("metadata", "namespace")]:
            yield (*above, step)
            yield from fields(inner, (*above, step))


def mutated(body, dice):
    """A copy with one change to one field, and that change's name. None if the two don't go together."""
    body, change = copied(body), dice.choice(["misspell", "remove", "retype", "spoil", "repeat", "null"])
    *above, step = dice.choice(list(fields(body)))
    parent = value_at(body, tuple(above))
    value = parent[step]
    if change == "misspell" and isinstance(step, str):
        parent[step[:-1] or "x"] = parent.pop(step)
    elif change == "remove":
        del parent[step]
    elif change == "retype":
        parent[step] = dice.choice(
            [each for each in ("text", 7, 1.5, True, ["a"], {"a": "b"}) if type(each) is not type(value)]
        )
    elif change == "spoil" and type(value) in (str, int):
        parent[step] = dice.choice(["", "Not valid!", value + "x"] if isinstance(value, str) else [-1, 0, 2**31])
    elif change == "repeat" and isinstance(step, int):
        parent.append(value)
    elif change == "null":
        parent[step] = None
    else:
        return None
    try:
        return checked(body).body, change
    except InputError:
        return None


def mutants(bodies, count, dice):
    """Every kind is as likely as any other, or most would be roles."""
    by_kind = defaultdict(list)
    for body in bodies:
        if len(json.dumps(body)) <= LARGEST_MUTANT:
            by_kind[body["kind"]].append(body)
    while by_kind and count:
        if found := mutated(dice.choice(dice.choice(list(by_kind.values()))), dice):
            count -= 1
            yield found


async def compare(client, bodies, count, dice, tally):
    used = {checked(body).ref.group_kind for body in bodies}
    crds = [body for body in bodies if body["kind"] == kinds.CRD[1] and defined_kind(body) in used]
    judges = await Judges(client, "corpus", crds).start()

    async def judge(body, change):
        refusal, errors = await judges.server(body), judges.lint(body)
        verdict = "not judged" if refusal is None else "refused" if refusal else "accepted"
        sort = "built-in" if checked(body).ref.group in kinds.BUILT_IN_GROUPS else "custom"
        tally[change, sort, verdict, "lint refuses" if errors else "lint passes"] += 1
        if errors and not refusal:
            print(f"{verdict}, but for lint: {change} {checked(body).ref}: {errors[0]}")
        elif refusal and not errors:
            print(f"missed: {change} {checked(body).ref}: {refusal[:300]!r}")
        return refusal == ""

    accepted = [body for body in bodies if await judge(body, "as published")]
    for body, change in mutants(accepted, count, dice):
        await judge(body, change)
    await judges.stop()


async def measure(cluster, corpus, count=50, seed=1):
    tally, dice = Counter(), random.Random(seed)
    async with connect(cluster) as client:
        await client.create(NAMESPACES, thing("v1", "Namespace", "corpus"))
        for file in sorted(corpus.glob("*.json.xz")):
            for bodies in read_corpus(file):
                await compare(client, bodies, count, dice, tally)
    for row, number in sorted(tally.items()):
        print(number, *row, sep="\t")


if __name__ == "__main__":
    with Sandbox(controllers=False) as sandbox:
        asyncio.run(measure(sandbox.cluster, Path(sys.argv[1]), *map(int, sys.argv[2:])))
