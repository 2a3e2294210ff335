import json
from dataclasses import fields
from pathlib import Path

import pytest

from moorage import Cluster, InputError, load, read_project, render
from moorage.engine.options import MAX_REVISIONS, Options
from moorage.manifest.patches import Patch
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import prefetch
from moorage.sources.project.read import check_contexts
from moorage.sources.project.schema import APPLYING, MAX_CLUSTERS, MAX_RELEASES
from moorage.sources.project.sources import ChartSource, GitSource
from tests.sources.inputs import chart, config

PLATFORM = """\
defaults: {createNamespace: true, timeout: 5m, images: {base: ":1"}}
vars: {replicas: 1, host: "shop.${domain}"}
releases:
  - name: certs
    sources:
      - {chart: certs, repo: "https://charts.example.com", version: "~1.19", values: [a.yaml, {b: null}]}
      - {chart: charts/local, setFile: [a=b.txt]}
  - name: issuers
    sources: [issuers/]
  - name: shop
    namespace: shop-${env}
    needs: [issuers, certs]
    sources:
      - {git: "https://git.example.com/shop.git", ref: v2, path: deploy/}
      - {url: "https://example.com/agent.yaml"}
    values: [base.yaml]
    config: {settings: {host: "${host}", replicas: "${replicas}", where: "${context}"}}
    patches:
      - target: {kind: Deployment}
        patch: {spec: {replicas: "${replicas}"}}
      - more.yaml
environments:
  dev:
    contexts: [kind-dev]
    vars: {domain: dev.example.com}
    releases: {issuers: {enabled: false}}
  prod:
    contexts: [canary, [eu, us]]
    vars: {domain: example.com, replicas: 3}
    defaults: {timeout: 20m}
    releases:
      shop: {values: [prod.yaml], config: {settings: {host: www}}, images: {web: ":2"}, createNamespace: false}
"""
ONE = "releases:\n- name: a\n  sources: [a.yaml]\n"


@pytest.fixture
def read(tree):
    def read(text, **keywords):
        tree({"moorage.yaml": text})
        return read_project(**keywords)

    return read


@pytest.fixture
def kubeconfig(tree):
    contexts = [{"name": name} for name in ("canary", "eu", "usa")]
    return tree({"kubeconfig": json.dumps({"current-context": "eu", "contexts": contexts})}) / "kubeconfig"


def test_sources_start_at_the_file(tree):
    tree({"repo/moorage.yaml": PLATFORM, "repo/charts/local/Chart.yaml": ""})
    certs, issuers, shop = read_project("repo", env="dev").releases
    assert certs.sources.paths == (
        ChartSource(
            "certs", repo="https://charts.example.com", version="~1.19", values=(Path("repo/a.yaml"), {"b": None})
        ),
        ChartSource(Path("repo/charts/local"), set_file=("a=repo/b.txt",)),
    )
    assert issuers.sources.paths == (Path("repo/issuers"),)
    assert shop.sources.paths == (
        GitSource("https://git.example.com/shop.git", ref="v2", path="deploy/"),
        "https://example.com/agent.yaml",
    )
    assert shop.sources.patches == (
        Patch({"spec": {"replicas": 1}}, {"kind": "Deployment"}, "repo/moorage.yaml:19"),
        Patch(Path("repo/more.yaml"), {}, "repo/moorage.yaml:21"),
    )
    assert (shop.origin, shop.sources.lock) == ("repo/moorage.yaml:10", Path("repo/moorage.lock"))


def test_lists_add_mappings_merge_and_the_rest_replaces(read):
    project = read(PLATFORM, env="prod", release="gone")
    assert (project.standalone, project.env, project.environments) == (False, "prod", ("dev", "prod"))
    assert (project.stages, project.selected, len(project.releases)) == ((("canary",), ("eu", "us")), "gone", 9)
    shop = project.on("us")[2]
    assert (shop.namespace, shop.needs) == ("shop-prod", ("issuers", "certs"))
    assert shop.sources.values == (Path("base.yaml"), Path("prod.yaml"))
    assert shop.sources.images == {"base": ":1", "web": ":2"}
    config = {"settings": {"host": "www", "replicas": "3", "where": "us"}}
    assert shop.options == {"create_namespace": False, "timeout": 1200, "config": config}


def test_a_release_s_own_setting_wins_over_an_environment_s_default(read):
    (release,) = read(ONE + "  timeout: 1m\nenvironments: {e: {defaults: {timeout: 2m}}}", env="e").releases
    assert release.options == {"timeout": 60}


def test_a_disabled_release_is_listed_and_not_needed(read):
    project = read(PLATFORM, env="dev")
    assert [each.enabled for each in project.releases] == [True, False, True]
    assert project.releases[2].needs == ("certs",)
    assert project.releases[2].options["config"]["settings"]["host"] == "shop.dev.example.com"


def test_a_variable_may_be_missing_where_it_is_not_used(read):
    text = """
    releases: [{name: a, namespace: "${zone}", sources: [a]}, {name: b, sources: ["${bucket}"]}]
    environments: {dev: {releases: {a: {namespace: dev}, b: {enabled: false}}}}"""
    assert [each.namespace for each in read(text, env="dev").on("")] == ["dev"]


def test_a_default_need_passes_over_the_release_itself(read):
    releases = read(ONE + "- {name: b, sources: [b]}\ndefaults: {needs: [a]}").releases
    assert [each.needs for each in releases] == [(), ("a",)]


def test_a_lone_variable_takes_its_type_and_text_keeps_its_spelling(read):
    (release,) = read("""
    vars: {tag: 1.10, stop: false, ports: [80], key: k, nothing: null}
    releases:
    - name: a-${key}
      sources: [{chart: a, version: "${tag}"}]
      wait: ${stop}
      timeout: ${nothing}
      values: [{"${key}": "${ports}", a: "${stop}", b: "v${tag}", c: "$${tag} $$ $a", d: "${tag}"}]""").releases
    assert (release.name, release.sources.paths[0].version, release.options) == ("a-k", "1.10", {"wait": False})
    assert release.sources.values == ({"k": [80], "a": False, "b": "v1.10", "c": "${tag} $$ $a", "d": 1.1},)


def test_every_option_is_one_of_the_library_s(read):
    given = {key: True for key, schema in APPLYING.items() if schema.get("type") == "boolean"}
    given |= {"timeout": 90, "stableFor": "30s", "failAfter": "off", "onFailure": "abort", "platform": "none"}
    given |= {"keepRevisions": MAX_REVISIONS, "config": {}, "ignorePaths": [], "healthRules": []}
    (release,) = read(f"{ONE}defaults: {json.dumps(given)}").releases
    options = Options(**release.options)
    assert (options.timeout, options.stable_for, options.fail_after) == (90, 30, None)
    of_the_run = {"cluster", "namespace", "concurrency", "only", "regenerate", "confirm", "on_event", "message"}
    assert {each.name for each in fields(Options)} - set(release.options) == of_the_run | {"keep_on_delete"}
    assert APPLYING["keepRevisions"]["maximum"] == MAX_REVISIONS
    assert read(ONE + "  failAfter: off").releases[0].options == {"fail_after": None}


def test_a_patch_may_be_written_as_in_a_kustomization(read):
    text = ONE + "  patches:\n  - path: p.yaml\n  - patch: |-\n      - op: remove\n        path: /spec"
    patches = read(text).releases[0].sources.patches
    assert [each.patch for each in patches] == [Path("p.yaml"), [{"op": "remove", "path": "/spec"}]]


def test_anchors_and_windows_files(read):
    text = "x-base: &base\n  sources: [a]\n  wait: false\nreleases:\n- <<: *base\n  name: a\n  wait: true\n"
    (release,) = read(text.replace("\n", "\r\n").encode("utf-8-sig")).releases
    assert (release.options, release.origin) == ({"wait": True}, "moorage.yaml:5")


def test_a_context_narrows_the_environment(read):
    project = read(PLATFORM, env="prod", cluster=Cluster(context="eu"))
    assert (project.stages, {each.context for each in project.releases}) == ((("eu",),), {"eu"})
    with pytest.raises(InputError, match=r"yaml:28: environment prod has no context 'canry'; did you mean canary"):
        read(PLATFORM, env="prod", cluster=Cluster(context="canry"))


def test_without_contexts_the_variable_is_the_current_one(read, kubeconfig):
    text = ONE + "  namespace: ${context}"
    (release,) = read(text, cluster=Cluster(kubeconfig)).releases
    assert (release.context, release.namespace) == ("", "eu")
    assert read(text, cluster=Cluster("absent", "us")).releases[0].namespace == "us"
    assert read(ONE, cluster=Cluster("absent")).stages == (("",),)


def test_a_context_that_the_kubeconfig_lacks_is_named_with_its_line(read, kubeconfig):
    with pytest.raises(InputError, match=r"moorage.yaml:28: .*kubeconfig has no context 'us'; did you mean usa"):
        check_contexts(read(PLATFORM, env="prod"), Cluster(kubeconfig))
    check_contexts(read(PLATFORM, env="prod", cluster=Cluster(context="eu")), Cluster(kubeconfig))


DOUBLING = "".join(f"  v{n + 1}: ['${{v{n}}}', '${{v{n}}}', '${{v{n}}}', '${{v{n}}}']\n" for n in range(18))
MISTAKES = [
    ("relases: []", None, "1: unknown key 'relases'; did you mean releases?"),
    (ONE + "sources: [a]", None, "4: beside releases, sources belongs in a release"),
    (ONE + "  need: [b]", None, "4: unknown key 'need'; did you mean needs?"),
    (ONE + "  sources: [b]", None, "4: the key 'sources' is also on line 3"),
    (ONE + "- sources: [b]", None, "4: the key name is missing"),
    (ONE + "- name: b", None, "4: release b has no sources"),
    (ONE + "- {name: a, sources: [b]}", None, "4: release a is also at moorage.yaml:2"),
    (ONE + "- {name: B_, sources: [b]}", None, "4: 'B_' cannot name a release"),
    (ONE + "  namespace: a.b", None, "4: 'a.b' cannot name a namespace"),
    (ONE + "  timeout: soon", None, "4: releases[0].timeout: 'soon' is not a duration"),
    (ONE + "  timeout: 0", None, "4: releases[0].timeout: expected more than 0"),
    (ONE + "  wait: maybe", None, "4: releases[0].wait: expected true or false, not a string"),
    (ONE + "  images: {web: v1.4}", None, "4: releases[0].images: 'v1.4' would be an image's name; for a tag"),
    (ONE + "  onFailure: rolback", None, "4: releases[0].onFailure: expected one of continue, abort, rollback; did"),
    (ONE + "  keepRevisions: 0", None, "4: releases[0].keepRevisions: expected at least 1"),
    (ONE + "  patches:\n  - patch: {}\n    target: {knid: a}", None, "6: unknown key 'knid'; did you mean kind?"),
    (ONE + "  patches: [{target: {}}]", None, "4: releases[0].patches[0]: expected exactly one of the keys patch,"),
    (ONE + "defaults:\n  sources: [{chrat: a}]", None, "5: unknown key 'chrat'; did you mean chart?"),
    (ONE + "defaults:\n  sources: [{chart: a, version: 1.2}]", None, "5: defaults.sources[0].version: expected a str"),
    (ONE + "defaults:\n  sources: [{url: a.yaml}]", None, "5: defaults.sources[0].url: expected an http"),
    (ONE + "defaults:\n  sources: ['-']", None, "5: defaults.sources[0]: a project's releases cannot share"),
    ("x-a: &a\n  timout: 1\n" + ONE + "  <<: *a", None, "2: unknown key 'timout'; did you mean timeout?"),
    (ONE + "  needs:\n  - dv\n- {name: dev, sources: [b]}", None, "5: a needs 'dv', but the project has no such"),
    (ONE + "  needs: [a]", None, "4: needs form a cycle: a → a"),
    (
        ONE + "  needs: [b]\n- {name: b, sources: [b], needs: [c]}\n- {name: c, sources: [c], needs: [a]}",
        None,
        "4: needs form a cycle: a → b → c → a",
    ),
    (PLATFORM, "prd", "22: the project has no environment 'prd'; did you mean prod?"),
    (ONE, "prod", " the project has no environment 'prod'; it has none"),
    (PLATFORM.replace("{issuers:", "{isuers:"), "prod", "26: the project has no release 'isuers'; did you mean issu"),
    (PLATFORM.replace("contexts: [kind", "context: [kind"), "prod", "24: unknown key 'context'; did you mean contexts"),
    (PLATFORM.replace("[kind-dev]", "[]"), "dev", "24: environments.dev.contexts: it is empty"),
    (PLATFORM.replace("[kind-dev]", ""), "dev", "24: environments.dev.contexts: it is empty"),
    (PLATFORM.replace("eu, us", "eu, canary"), "prod", "28: prod names the context 'canary' twice"),
    (PLATFORM, None, "11: the variable env depends on the environment; give -e with one of dev, prod"),
    (PLATFORM.replace("${host}", "${hots}"), "dev", "17: unknown variable 'hots'; did you mean host?"),
    (PLATFORM.replace("{domain: dev", "{zone: dev"), "dev", "2: unknown variable 'domain': it is in the vars of prod"),
    (ONE + "  set: ['a=${1}']", None, "4: releases[0].set[0]: a variable is written ${name}; for a literal"),
    (ONE + "  set: ['a=${b}']\nvars: {b: [1]}", None, "4: the variable b is a list, so it cannot be text"),
    (ONE + "  wait: ${b}\nvars: {b: c}", None, "4: releases[0].wait: expected true or false, not a string"),
    (ONE + "  set: ['${a}']\nvars: {a: '${b}', b: '${a}'}", None, "5: variables are made of each other: a → b → a"),
    (ONE + "vars: {env: a}", None, "4: the variable env is built in"),
    (ONE + "  values: [{a: '${v18}'}]\nvars:\n  v0: " + "x" * 9999 + "\n" + DOUBLING, None, "12: variables expand to"),
    ("releases:\n" + "- name: a\n" * (MAX_RELEASES + 1), None, "1: releases: 1,001 are more than the limit of 1,000"),
    (
        ONE + f"environments:\n  e:\n    contexts: {[f'c{n}' for n in range(MAX_CLUSTERS + 1)]}",
        "e",
        "6: environments.e.contexts: 101 are more than the limit of 100",
    ),
]


@pytest.mark.parametrize(("text", "env", "message"), MISTAKES, ids=[each[2] for each in MISTAKES])
def test_a_mistake_is_named_with_its_line(read, text, env, message):
    with pytest.raises(InputError) as raised:
        read(text, env=env)
    assert str(raised.value).startswith(f"moorage.yaml:{message}")


@pytest.mark.parametrize(
    "setting",
    [
        "set: hunter2",
        "setFile: [hunter2]",
        "repo: me:hunter2@example.com",
        "config: {a: {password:hunter2}}",
        "values: [{a: 'hunter2${'}]",
        "patches: [{patch: 'a: b: hunter2'}]",
        "patches: [{password:hunter2}]",
    ],
)
def test_an_error_shows_no_value(read, setting):
    with pytest.raises(InputError, match=r"^moorage\.yaml:4") as raised:
        read(f"{ONE}  {setting}")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("start", ["releases:\n- name: a\n", "---\n  name: a\n"], ids=["project", "one release"])
@pytest.mark.parametrize(
    "setting",
    [
        "sources: [app,\n    ./absent]",
        "sources:\n  - chart: ./absent",
        "sources: [app]\n  values: [absent]",
        "sources: [app]\n  setFile: [key=absent]",
        "sources:\n  - {chart: app, values: [absent]}",
    ],
)
def test_a_path_that_leads_nowhere_is_named_with_its_line(read, tree, start, setting):
    tree(chart("app"))
    with pytest.raises(InputError, match=r"moorage\.yaml:4: (cannot read )?absent: [Nn]o such file"):
        load(read(f"{start}  {setting}").releases[0].sources)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{chart: plain}", "plain is not a chart"),
        ("{git: ./absent}", "cannot fetch"),
        ("plian/app", "plian/app: no such file or folder; taken as a chart"),
        ("{chart: db, repo: 'TLS', caFile: absent.pem}", "the caFile absent.pem is missing"),
        ("SERVER/absent.yaml", "cannot download"),
        ("absent/", "absent: no such file"),
    ],
)
def test_a_source_that_cannot_be_had_is_named_with_its_own_line(read, tree, web, tools, source, message):
    tree({"plain/a.yaml": config("a")})
    source = source.replace("SERVER", web.url).replace("TLS", web.url.replace("http", "https"))
    project = read(f"releases:\n- {{name: z, enabled: false, sources: [{source}]}}\n- {{name: a, sources: [{source}]}}")
    with pytest.raises(InputError, match=rf"^release a: moorage\.yaml:3: {message}"):
        render(project)
    with pytest.raises(InputError, match=rf"^moorage\.yaml:3: {message}"):
        prefetch([project.releases[1].sources], Fetcher())


def test_a_chart_s_setting_is_no_mistake_among_the_defaults(read, tree):
    tree({"a.yaml": config("a")})
    environments = "environments: {dev: {defaults: {set: [b=1]}}, defaults: {releases: {a: {values: [{b: 1}]}}}}"
    text = f"defaults: {{values: [{{a: 1}}], repo: 'https://charts.example.com'}}\n{ONE}{environments}"
    assert load(read(text, env="dev").releases[0].sources).warnings == ()
    (warning,) = load(read(text, env="defaults").releases[0].sources).warnings
    assert warning == "--values has no effect: no source is a Helm chart"
