"""What a chart generates into a Secret is made once, and stays until the user asks for another value."""

import base64
import hashlib
import json
import os
import time
from contextlib import nullcontext

import bcrypt
import pytest

import moorage
from moorage import InputError, Sources
from moorage.manifest.credentials import has_issued, is_pair, names_of
from moorage.sources.render.helm import renderer
from tests.builders import annotated, config_map, job, secret, workload
from tests.helm.charts import write_chart
from tests.releases import succeeded

pytestmark = pytest.mark.usefixtures("tools")
in_the_soak = pytest.mark.skipif("MOORAGE_SOAK_ROUNDS" not in os.environ, reason="it is slow, so `make soak` runs it")

LOGIN = """{{- $password := .Values.password | default (randAlphaNum 16) }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  password: {{ $password }}
  digest: {{ sha256sum $password | quote }}
  users: {{ htpasswd "admin" $password }}
---
apiVersion: v1
kind: Secret
metadata: {name: app}
stringData:
  url: postgres://app:{{ $password }}@{{ .Values.host }}/shop
"""
SHOP = (
    LOGIN
    + """{{- $hidden := randAlpha 20 | lower }}
  packed: {{ printf "%s %s" .Values.host uuidv4 | b64enc }}
  lower: {{ $hidden }}
  inside: "host={{ .Values.host }} token={{ $hidden }}"
  pin: {{ randNumeric 4 | quote }}
  given: {{ tpl .Values.template . }}
data:
  raw: {{ randBytes 24 }}
"""
)
USERS = """apiVersion: v1
kind: Secret
metadata: {name: users}
stringData:
  {{- range .Values.users }}
  {{ . }}: {{ randAlphaNum 12 | quote }}
  {{ . }}.hashed: {{ randAlphaNum 12 | sha1sum | quote }}
  {{- end }}
  file: |
    {{- range .Values.users }}
    - name: {{ . }}
      password: {{ include "password" $ }}
    {{- end }}
{{- define "password" }}{{ randAlpha 10 }}{{ end }}
"""
TLS = """{{- $ca := genCA "authority" 30 }}
{{- $pair := genSignedCert "web" (list "10.0.0.1") (list .Values.host) 3 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {crt: {{ b64enc $pair.Cert }}, key: {{ b64enc $pair.Key }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trust}
data: {bundle: {{ b64enc $ca.Cert }}, v: "{{ .Values.v }}"}
"""
LOOKED_UP = """{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
{{- if and .Release.IsUpgrade (not $old) }}{{ fail "the password is gone" }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlpha 12 | b64enc | quote }}{{ end }}
"""
RENAMED = """apiVersion: v1
kind: Secret
metadata: {name: {{ .Values.name }} }
stringData:
  {{- range list "ann" "bob" }}
  {{ . }}: {{ randAlpha 12 }}
  {{- end }}
  given: {{ .Values.given | default (randAlpha 12) }}
  nested: {{ tpl .Values.outer . }}
"""
PLAIN = secret("db", password="{{ randAlphaNum 16 }}")
LEVEL = config_map("level", v="{{ .Values.v }}")
CHECKSUM = {"checksum": '{{ include "app/templates/0.yaml" . | sha256sum }}'}


class App:
    """A chart, and its release."""

    def __init__(self, release, folder):
        self.release, self.folder = release, folder

    def write(self, *templates, **values):
        write_chart(self.folder, *templates, values=values)

    async def apply(self, options=None, command=moorage.aio.apply, **values):
        sources = Sources([self.folder], values=values)
        return succeeded(await command(self.release.name, sources, **self.release.options(wait=False, **options or {})))

    async def secrets(self, *names):
        found = {}
        for name in names:
            data = (await self.release.live(secret(name)))["data"]
            found |= {key: base64.b64decode(value).decode("latin-1") for key, value in data.items()}
        return found

    async def checksum(self):
        return (await self.release.live(LEVEL))["metadata"]["annotations"]["checksum"]

    async def lose_record(self):
        await self.release.outsider_deletes(secret(f"moorage.{self.release.name}"))


@pytest.fixture
def app(release, tmp_path):
    return App(release, tmp_path / "app")


@pytest.fixture
def renderings(monkeypatch):
    found, run = [], renderer.run_helm

    def counting(arguments, *more, **variables):
        found.extend(each for each in arguments if each.startswith("--dry-run"))
        return run(arguments, *more, **variables)

    monkeypatch.setattr(renderer, "run_helm", counting)
    return found


def moved(values, old, new):
    found = {key: text.replace(f"@{old}/", f"@{new}/").replace(f"={old} ", f"={new} ") for key, text in values.items()}
    if "packed" in values:
        packed = base64.b64decode(values["packed"]).decode().replace(f"{old} ", f"{new} ")
        found["packed"] = base64.b64encode(packed.encode()).decode()
    return found


def follows_its_password(values):
    password = values["password"]
    return (
        f":{password}@" in values["url"]
        and values["digest"] == hashlib.sha256(password.encode()).hexdigest()
        and bcrypt.checkpw(password.encode(), values["users"].removeprefix("admin:").encode())
    )


async def test_values_stay_in_every_written_form_while_the_text_around_them_changes(app, helm, renderings):
    app.write(SHOP, annotated(LEVEL, CHECKSUM), host="one", template="t{{ randAlpha 9 }}")
    await app.apply()
    first, checksum = await app.secrets("db", "app"), await app.checksum()
    renderings.clear()
    result = await app.apply(v=2)
    assert (len(renderings), result.notes) == (2, ())  # the second has decoys, to find what to hide
    assert (await app.secrets("db", "app"), await app.checksum()) == (first, checksum)
    await app.apply(host="two")
    assert await app.secrets("db", "app") == moved(first, "one", "two")


async def test_values_are_recovered_from_the_live_secrets(app):
    app.write(SHOP, LEVEL, host="one", template="t{{ randAlpha 9 }}")
    await app.apply()
    first = await app.secrets("db", "app")
    await app.lose_record()
    await app.apply(host="two")
    assert await app.secrets("db", "app") == moved(first, "one", "two")
    await app.apply(host="two", v=2)
    assert await app.secrets("db", "app") == moved(first, "one", "two")


@pytest.mark.parametrize("template", [LOGIN, pytest.param(SHOP, marks=in_the_soak)], ids=["login", "shop"])
async def test_a_given_or_regenerated_value_wins_and_then_stays(app, template):
    app.write(template, host="one", template="t")
    await app.apply()
    first = await app.secrets("db", "app")
    await app.apply({"regenerate": ["db"]})
    second = await app.secrets("db", "app")
    assert {key for key in first if first[key] != second[key]} == {"password", "digest", "users", "url"}
    assert follows_its_password(second)
    succeeded(await app.release.rollback())
    assert await app.secrets("db", "app") == second

    await app.apply(password="Given-password-1")
    given = await app.secrets("db", "app")
    assert given["password"] == "Given-password-1" and follows_its_password(given)
    await app.release.outsider_patches(secret("db"), {"stringData": {"password": "edited-by-hand"}})
    await app.apply(host="two")
    assert await app.secrets("db", "app") == moved(given, "one", "two")


async def test_a_value_made_in_a_loop_stays_with_its_user(app):
    async def by_user(*users):
        await app.apply(users=list(users))
        values = await app.secrets("users")
        lines = values["file"].split()
        in_file = dict(zip(lines[2::5], lines[4::5], strict=True))
        return {user: {values[user], values[f"{user}.hashed"], in_file[user]} for user in users}

    app.write(USERS)
    first = await by_user("bob", "carol")
    assert await by_user("carol", "bob") == first
    second = await by_user("alice", "bob")
    assert second["bob"] == first["bob"] and second["alice"].isdisjoint(first["bob"] | first["carol"])


async def test_what_cannot_be_told_is_refused_with_the_key(app):
    app.write(secret("list", all="{{ range .Values.users }}{{ randAlpha 9 }},{{ end }}"))
    await app.apply(users=["a", "b"])
    with pytest.raises(InputError, match=r"in key all of Secret \S+/list; .* --regenerate list"):
        await app.apply(users=["new", "a", "b"])
    await app.apply({"regenerate": ["list"]}, users=["new", "a", "b"])
    assert (await app.secrets("list"))["all"].count(",") == 3


async def test_a_value_follows_its_call_through_a_changed_template(app):
    app.write(PLAIN)
    await app.apply()
    password = (await app.secrets("db"))["password"]
    app.write(LEVEL, secret("db", url="db://app:{{ randAlphaNum 32 }}@host"))
    await app.apply()
    assert await app.secrets("db") == {"url": f"db://app:{password}@host"}
    app.write(LEVEL, secret("renamed", password="{{ randAlphaNum 32 }}"))
    await app.apply()
    app.write(LEVEL, secret("renamed", first="{{ randAlphaNum 16 }}", password="{{ randAlphaNum 32 }}"))
    await app.apply()
    values = await app.secrets("renamed")
    assert values["password"] == password != values["first"]
    app.write(secret("moved", first="{{ randAlphaNum 16 }}", password="{{ randAlphaNum 32 }}"), LEVEL)
    await app.apply()
    assert await app.secrets("moved") == values


async def test_values_go_with_a_renamed_secret_and_back(app):
    app.write(RENAMED, outer="{{ tpl .Values.inner . }}", inner="{{ randAlpha 12 }}")
    await app.apply(name="old", given="Given-password-1")
    first = await app.secrets("old")
    await app.apply(name="new")
    assert await app.secrets("new") == first
    await app.apply({"regenerate": ["new"]}, name="new")
    second = await app.secrets("new")
    succeeded(await app.release.rollback(1))
    assert await app.secrets("old") == second | {"given": "Given-password-1"} != first


@in_the_soak
async def test_a_secret_for_each_user_goes_to_no_other_user(app):
    each = json.dumps(secret("{{ $.Values.prefix }}-{{ . }}", password="{{ randAlpha 12 }}"))
    app.write(f"{{{{ range .Values.users }}}}\n---\n{each}\n{{{{ end }}}}", prefix="a")
    await app.apply(users=["bob"])
    bob = await app.secrets("a-bob")
    await app.apply(users=["ann"])
    assert (ann := await app.secrets("a-ann")) != bob
    await app.apply(users=["ann", "bob"])
    await app.apply(users=["bob", "ann"], prefix="z")
    assert (await app.secrets("z-ann"), await app.secrets("z-bob")) == (ann, bob)


@in_the_soak
async def test_each_alias_of_a_subchart_has_its_own_values(app):
    aliases = [{"name": "db", "version": "1.0.0", "alias": name, "condition": f"{name}.enabled"} for name in "ab"]
    metadata = {"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": aliases}
    write_chart(app.folder, LEVEL, files={"Chart.yaml": metadata})
    own = secret("{{ .Chart.Name }}", password="{{ randAlpha 12 }}", token="t{{ randAlpha 12 | sha1sum }}")
    write_chart(app.folder / "charts" / "db", own)
    await app.apply()
    a, b = await app.secrets("a"), await app.secrets("b")
    await app.apply(a={"enabled": False})
    assert await app.secrets("b") == b != a
    await app.apply(b={"enabled": False})
    assert await app.secrets("a") == a


@in_the_soak
async def test_a_value_that_cannot_be_seen_stays_with_its_key_and_its_hash(app):
    password = "{{ $password := randAlpha 12 | lower }}\n"
    keys = {"password": "{{ $password }}", "users": "{{ htpasswd `admin` $password }}"}
    app.write(password + json.dumps(secret("db", **keys)))
    await app.apply()
    first = await app.secrets("db")
    app.write("{{ $new := randAlpha 12 | lower }}" + password + json.dumps(secret("db", new="{{ $new }}", **keys)))
    await app.apply()
    second = await app.secrets("db")
    assert first.items() < second.items() and second["new"] != first["password"]
    await app.apply(v=2)
    assert await app.secrets("db") == second


@in_the_soak
async def test_a_passwords_helper_gives_new_values_outside_secrets(app):
    helper = "{{ define `random` }}{{ randAlpha 12 }}{{ end }}"
    run = config_map("level", v="{{ .Values.v }}", run="{{ include `random` . | lower }}")
    app.write(helper, secret("db", password="{{ include `random` . }}"), run)
    await app.apply()
    first, before = await app.secrets("db"), await app.release.live(LEVEL)
    await app.apply(v=2)
    assert await app.secrets("db") == first
    assert (await app.release.live(LEVEL))["data"]["run"] != before["data"]["run"]


async def test_a_certificate_follows_its_names_and_is_renewed_in_time(app, monkeypatch):
    async def deployed(**values):
        await app.apply(**values)
        pair, trust = await app.secrets("tls"), await app.release.live(config_map("trust"))
        authority = base64.b64decode(trust["data"]["bundle"]).decode()
        assert has_issued(authority, pair["crt"]) and is_pair(pair["crt"], pair["key"])
        return authority, pair["crt"]

    app.write(TLS, host="one")
    first = await deployed()
    assert await deployed(v=2) == first
    second = await deployed(host="two")
    assert second[0] == first[0] and "two" in names_of(second[1])
    await app.lose_record()
    assert await deployed(host="two") == second

    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 1.9 * 86400)
    assert await deployed(host="two") == second
    monkeypatch.setattr(time, "time", lambda: now() + 2.1 * 86400)
    assert set(await deployed(host="two")).isdisjoint(second)  # the authority's key went with the record


async def test_a_chart_that_keeps_its_password_by_lookup_can_regenerate_it(app):
    uses = {"container": {"envFrom": [{"secretRef": {"name": "db"}}]}}
    rolls = workload("rolls", pods=uses)
    rolls["spec"]["template"] = annotated(rolls["spec"]["template"], CHECKSUM)
    app.write(LOOKED_UP, annotated(LEVEL, CHECKSUM), workload("stays", pods=uses), rolls)
    await app.apply()
    first, checksum = await app.secrets("db"), await app.checksum()
    app.write(LOOKED_UP, annotated(LEVEL, CHECKSUM), workload("stays", pods=uses), rolls, workload("new"))
    await app.apply()
    assert await app.checksum() == checksum

    assert set((await app.apply({"regenerate": ["db"]})).notes) == {
        "Secret db: password is generated anew",
        "Deployment rolls restarts with the new value of Secret db",
        "Deployment stays does not restart, so its pods may keep the old value of Secret db",
    }
    assert await app.secrets("db") != first and await app.checksum() != checksum
    assert not (await app.apply()).changed


@pytest.mark.parametrize("template", [PLAIN, pytest.param(LOOKED_UP, marks=in_the_soak)], ids=["plain", "lookup"])
async def test_regenerating_needs_a_known_secret_and_is_part_of_a_saved_plan(app, tmp_path, template):
    app.write(template)
    await app.apply()
    first, saved = await app.secrets("db"), tmp_path / "saved.plan"
    with pytest.raises(InputError, match=r"cannot regenerate dbb: .*did you mean db\?"):
        await app.apply({"regenerate": ["dbb"]})
    plan = await app.apply({"regenerate": ["db"], "out": saved}, moorage.aio.plan)
    assert plan.notes == ("Secret db: password is generated anew",)
    with pytest.raises(InputError, match="not the plan that was saved"):
        await app.apply({"plan": saved})
    await app.apply({"regenerate": ["db"], "plan": saved})
    assert await app.secrets("db") != first


async def test_a_token_regenerates_once(app):
    async def after(token, **values):
        await app.apply({"regenerate": {"db": token}}, **values)
        return await app.secrets("db")

    app.write(PLAIN, LEVEL)
    first = await after("a")
    assert await after("a", v=2) == first
    assert (second := await after("b", v=2)) != first
    succeeded(await app.release.rollback())
    assert await after("b", v=2) == second


@in_the_soak
async def test_the_live_secret_wins_after_a_failure_and_the_rollback_keeps_it(app):
    refused = "{{ if .Values.fail }}" + json.dumps(job("fails", pods={"node": {"fail": "Error"}})) + "{{ end }}"
    app.write(PLAIN, refused)
    await app.apply()
    first, sources = await app.secrets("db"), Sources([app.folder], values={"fail": True})
    options = app.release.options(regenerate=["db"], on_failure="rollback")
    assert (await moorage.aio.apply(app.release.name, sources, **options)).rolled_back_to == 1
    assert await app.secrets("db") != first

    assert not (await moorage.aio.apply(app.release.name, sources, **app.release.options())).ok
    await app.release.outsider_patches(secret("db"), {"stringData": {"password": "mended-by-hand"}})
    await app.apply()
    assert await app.secrets("db") == {"password": "mended-by-hand"}


async def test_the_password_outlives_a_delete_as_long_as_the_claims_do(app):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = [{"metadata": {"name": "data"}, "spec": claim}]
    app.write(PLAIN, workload("db", "StatefulSet", replicas=0, volumeClaimTemplates=claims))
    await app.apply()
    first = await app.secrets("db")
    for _ in range(2):
        succeeded(await app.release.delete())
    assert not await app.release.live(PLAIN)
    await app.apply()
    assert await app.secrets("db") == first
    succeeded(await app.release.delete(prune_volumes=True))
    await app.apply()
    assert await app.secrets("db") != first


async def test_a_secret_or_a_key_that_comes_back_has_its_password_again(app):
    app.write(PLAIN, LEVEL)
    await app.apply()
    first = await app.secrets("db")
    app.write(LEVEL)
    await app.apply()
    assert not await app.release.live(PLAIN)
    app.write(secret("db", other="key"), LEVEL)
    await app.apply()
    app.write(PLAIN, LEVEL)
    await app.apply()
    assert await app.secrets("db") == first


@pytest.mark.parametrize("template", [PLAIN, pytest.param(LOOKED_UP, marks=in_the_soak)], ids=["plain", "lookup"])
async def test_an_import_keeps_the_password_and_insists_on_helms_values(app, helm, template):
    app.write(template, annotated(LEVEL, CHECKSUM), annotated(config_map("other"), CHECKSUM))
    await helm(app.release, "install", app.release.name, app.folder, "--set=v=theirs")
    first = await app.secrets("db"), await app.checksum()
    succeeded(await moorage.aio.import_helm(app.release.name, **app.release.options()))
    with pytest.raises(InputError, match=f"was given v, .* helm get values {app.release.name}"):
        await app.apply(other=1)
    for v in "theirs", "ours":
        await app.apply(v=v)
        assert (await app.secrets("db"), await app.checksum()) == first


async def test_an_error_quotes_the_template_as_it_was_written(app):
    app.write("a: b\nc: {{ randAlpha .Values.length }}", length="x")
    with pytest.raises(InputError, match=r"(?s)0\.yaml:2.*\.Values\.length") as raised:
        await app.apply()
    assert "moorage." not in str(raised.value)


async def test_an_image_for_randomly_named_jobs_is_a_change(app):
    app.write(job("a-{{ randAlpha 8 | lower }}"), job("b-{{ randAlpha 8 | lower }}"))
    await app.apply()
    sources = Sources([app.folder], images={"app": ":2"})
    assert (await moorage.aio.apply(app.release.name, sources, **app.release.options(wait=False))).revision == 2


@pytest.mark.parametrize("is_long", [False, pytest.param(True, marks=in_the_soak)])
async def test_values_stay_under_kustomize_too(app, tmp_path, is_long):
    async def deployed(options=None, **values):
        entry = {"name": "app", "releaseName": "app", "valuesInline": {"template": "t"} | values}
        (tmp_path / "kustomization.yaml").write_text(json.dumps({"helmCharts": [entry]}))
        options = app.release.options(wait=False, **options or {})
        result = succeeded(await moorage.aio.apply(app.release.name, Sources([tmp_path]), **options))
        trust, password = await app.release.live(config_map("trust")), (await app.secrets("db"))["password"]
        forms = (await app.release.live(config_map("forms")))["data"]
        assert (forms["upper"], forms["digest"]) == (password.upper(), hashlib.sha256(password.encode()).hexdigest())
        assert forms["other"] == base64.b32encode(password.encode()).decode()
        shown = repr([result.objects, list(await moorage.aio.show(app.release.name, **options))])
        assert "in-the-clear" in shown and {key for key, text in forms.items() if text in shown} == {"plain"}
        return result.revision, await app.secrets("db", "app"), await app.secrets("tls"), trust["data"]["bundle"]

    app.folder = tmp_path / "charts" / "app"
    forms = {"upper": "upper $password", "digest": "sha256sum $password", "other": "b32enc $password"}
    forms = config_map("forms", plain="in-the-clear", **{key: f"{{{{ {each} }}}}" for key, each in forms.items()})
    app.write(SHOP.replace("\n  packed:", "\n  # packed:") + f"---\n{json.dumps(forms)}", TLS)
    _, first, *certificates = await deployed(host="one")
    assert await deployed(host="one", v=2) == (2, first, *certificates)
    if not is_long:
        return
    assert await deployed(host="one", v=2) == (2, first, *certificates)
    _, second, pair, bundle = await deployed({"regenerate": ["db"]}, host="two")
    assert second["password"] != first["password"] and second["lower"] == first["lower"]
    assert follows_its_password(second) and "@two/" in second["url"]
    assert "two" in names_of(pair["crt"]) and has_issued(base64.b64decode(bundle).decode(), pair["crt"])
    succeeded(await app.release.rollback())
    third = await app.secrets("db", "app")
    assert third["password"] == second["password"] and follows_its_password(third) and "@one/" in third["url"]


DERIVED = """{{- $password := randAlphaNum 16 }}{{ $token := randAlpha 12 }}{{ $ca := genCA "authority" 30 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ $password }}, token: key-{{ $token }}, ca: {{ quote $ca.Cert }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: forms}
data:
  v: "{{ .Values.v }}"
  start: {{ trunc 4 $password | quote }}
  own: {{ randAlphaNum 16 | b32enc }}
  users: {{ htpasswd "admin" $password }}
  file: |
    token {{ b32enc $token }}
    made {{ uuidv4 }}
    {{- $ca.Cert | nindent 4 }}
"""


def under_kustomize(folder, **values):
    entry = {"name": "app", "releaseName": "app", "valuesInline": values}
    (folder / "kustomization.yaml").write_text(json.dumps({"helmCharts": [entry]}))
    return Sources([folder])


def under_jsonnet(folder, **values):
    options = {"values": values, "namespace": "default"}
    call = f'std.native("helmTemplate")("app", "charts/app", {json.dumps(options)} + {{calledFrom: std.thisFile}})'
    (folder / "jsonnetfile.json").write_text("{}")
    (folder / "app.jsonnet").write_text(call)
    return Sources([folder / "app.jsonnet"])


@pytest.mark.parametrize("sources", [under_kustomize, under_jsonnet])
async def test_whatever_is_made_from_a_kept_password_follows_it_and_other_random_values_are_new(app, tmp_path, sources):
    async def deployed(v):
        options = app.release.options(wait=False)
        result = succeeded(await moorage.aio.apply(app.release.name, sources(tmp_path, v=v), **options))
        return result, await app.secrets("db"), (await app.release.live(config_map("forms")))["data"]

    app.folder = tmp_path / "charts" / "app"
    app.write(DERIVED)
    _, secrets, first = await deployed(1)
    result, kept, second = await deployed(2)
    assert kept == secrets
    assert {key for key in first if first[key] != second[key]} == {"v", "own", "file"}
    before, after = (each["file"].splitlines() for each in (first, second))
    assert [old.split()[0] for old, new in zip(before, after, strict=True) if old != new] == ["made"]
    assert before[0].split()[1] not in repr(result.objects)
    assert (await deployed(2))[0].revision == 2


HASHED = '{{ $password := randAlphaNum 16 }}{{ $other := "" }}{{ $held := sha1sum $password }}'
FROM_ONE_HELPER = """{{ define "new" }}{{ randAlphaNum 16 }}{{ end }}
{{- $password := include "new" . }}{{ $other := include "new" . }}{{ $held := $password }}"""


@pytest.mark.parametrize(
    ("making", "text", "is_refused"),
    [
        (HASHED, "b32enc $password", True),
        (HASHED, "$password", True),
        (HASHED, 'now | date "2006-01-02"', False),
        (HASHED, "randAlpha 20 | lower", False),
        (FROM_ONE_HELPER, "b32enc $password", True),
        (FROM_ONE_HELPER, "print uuidv4 (b32enc $other)", True),
        (FROM_ONE_HELPER, 'print "id=" uuidv4 " of=" $password', False),
    ],
    ids=range(7),
)
async def test_a_password_that_cannot_be_replayed_is_refused_if_a_value_may_be_made_from_it(
    app, tmp_path, making, text, is_refused
):
    app.folder = tmp_path / "charts" / "app"
    login = secret("db", digest="{{ $held }}", other="{{ $other }}")
    documents = "\n---\n".join(map(json.dumps, (login, config_map("forms", v="{{ .Values.v }}", made="TEXT"))))
    app.write(f"{making}\n" + documents.replace("TEXT", f"{{{{ {text} }}}}"))
    options = app.release.options(wait=False)
    succeeded(await moorage.aio.apply(app.release.name, under_kustomize(tmp_path, v=1), **options))
    first = await app.secrets("db")
    refusal = pytest.raises(InputError, match="cannot tell which generated value to keep in key digest")
    with refusal if is_refused else nullcontext():
        succeeded(await moorage.aio.apply(app.release.name, under_kustomize(tmp_path, v=2), **options))
    assert await app.secrets("db") == first


@pytest.mark.parametrize(
    "sources",
    [lambda folder, **values: Sources([folder / "charts/app"], values=values), under_kustomize],
    ids=["helm", "kustomize"],
)
async def test_a_rollback_keeps_what_is_made_from_todays_password(app, tmp_path, sources):
    async def live():
        return await app.secrets("db"), (await app.release.live(config_map("forms")))["data"]

    app.folder = tmp_path / "charts" / "app"
    made = "v={{ .Values.v }} coded={{ b32enc $password }}"
    login = secret("db", password="{{ $password }}", made=made) | {
        "data": {"salted": "{{ print 1 $password | sha1sum | b64enc }}"}
    }
    objects = login, config_map("forms", made=made)
    app.write("{{ $password := randAlphaNum 16 }}\n" + "\n---\n".join(map(json.dumps, objects)))
    for v, regenerate in (1, []), (2, ["db"]):
        options = app.release.options(wait=False, regenerate=regenerate)
        succeeded(await moorage.aio.apply(app.release.name, sources(tmp_path, v=v), **options))
    password = (await app.secrets("db"))["password"]
    result = succeeded(await app.release.rollback())
    coded = base64.b32encode(password.encode()).decode()
    forms, salted = {"made": f"v=1 coded={coded}"}, hashlib.sha1(f"1{password}".encode()).hexdigest()
    assert await live() == ({"password": password, "salted": salted} | forms, forms)
    assert coded not in repr(result.objects)
