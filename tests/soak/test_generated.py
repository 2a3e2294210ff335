"""No generated value changes unless asked, whatever is done to a chart's release.

MOORAGE_SOAK_ROUNDS and MOORAGE_SOAK_FIRST choose the seeds. One round here takes the place of ten.
"""

import base64
import os
import random

import pytest

import moorage
from tests.builders import config_map, job, secret
from tests.helm.charts import write_chart
from tests.invariants import no_generated_value_changes_unless_asked
from tests.releases import succeeded

FIRST = int(os.environ.get("MOORAGE_SOAK_FIRST", 0))
SEEDS = range(FIRST, FIRST + max(1, int(os.environ.get("MOORAGE_SOAK_ROUNDS", 0)) // 10))
STEPS = 12 if "MOORAGE_SOAK_ROUNDS" in os.environ else 4
USERS = ["ann", "bob", "cy", "di"]
SECRETS = """{{- $password := .Values.password | default (randAlphaNum 16) }}
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "{{ $password }}"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: app}, stringData: {url: "db://app:{{ $password }}@{{ .Values.host }}"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {hashed: "{{ uuidv4 | sha256sum }}"}}
---
apiVersion: v1
kind: Secret
metadata: {name: users}
stringData:
  {{- range .Values.users }}
  {{ . }}: {{ randAlpha 12 }}
  {{- end }}
"""
FAILING = moorage.to_yaml([job("fails", pods={"node": {"fail": "Error"}})])
TEMPLATES = [
    SECRETS,
    config_map("sum", sum='{{ include "app/templates/0.yaml" . | sha256sum }}', salt="{{ uuidv4 }}"),
    f"{{{{ if .Values.fail }}}}\n{FAILING}{{{{ end }}}}",
]


@pytest.mark.usefixtures("tools")
@pytest.mark.parametrize("seed", SEEDS)
async def test_no_generated_value_changes_unless_asked(release, tmp_path, seed):
    dice, chart = random.Random(seed), write_chart(tmp_path / "app", *TEMPLATES)
    values = {"host": "h0", "users": dice.sample(USERS, 2)}

    async def apply(more=None, **options):
        sources = moorage.Sources([chart], values=values | (more or {}))
        return await moorage.aio.apply(release.name, sources, **release.options(**options))

    async def generated():
        lives = [await release.live(secret(name)) for name in ("db", "app", "key", "users")]
        found = {key: base64.b64decode(value).decode() for each in lives for key, value in each["data"].items()}
        assert f":{found['password']}@" in found.pop("url")
        return found

    async def act(step, number):
        """Returns the keys that the step asks new values for."""
        values["host"] = f"h{number}"
        match step:
            case "users":
                values["users"] = dice.sample(USERS, dice.randint(1, 3))
            case "regenerate":
                name, keys = dice.choice([("db", ["password"]), ("key", ["hashed"]), ("users", USERS)])
                succeeded(await apply(regenerate=[name]))
                return keys
            case "give":
                succeeded(await apply({"password": f"Given-{number}"}))
                return ["password"]
            case "fail":
                assert not (await apply({"fail": True}, on_failure=dice.choice(["continue", "rollback"]))).ok
                return []
            case "roll back":
                succeeded(await apply())
                succeeded(await release.rollback())
                return ["password"] if "give" in steps else []  # an older revision may have been given another
            case "lose the record":
                succeeded(await apply())
                await release.outsider_deletes(secret(f"moorage.{release.name}"))
            case "drift":
                succeeded(await apply())
                await release.outsider_patches(secret("db"), {"stringData": {"password": "edited"}})
                values["host"] += "b"
        succeeded(await apply())
        return []

    succeeded(await apply())
    before, steps = await generated(), []
    for number in range(1, STEPS + 1):
        steps.append(dice.choice(["users", "regenerate", "give", "fail", "roll back", "lose the record", "drift"]))
        asked = await act(steps[-1], number)
        after = await generated()
        assert not list(no_generated_value_changes_unless_asked(before, after, asked)), steps
        before = after
