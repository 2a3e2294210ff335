"""Every flag, defined once. A flag that isn't given is None, so that moorage.yaml or the library decides.

A field of a group has the name of the library's keyword argument wherever there is one.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def flag(heading: str, names: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=text, rich_help_panel=heading, show_default=False, **more)


Text = str | None
Texts = list[str] | None
Switch = bool | None

Name = Annotated[Text, typer.Argument(metavar="NAME", help="The release. Default: the name in moorage.yaml.")]
Number = Annotated[int | None, typer.Argument(metavar="REVISION", min=1, help="A number from `moorage history`.")]
Output = Annotated[Literal["text", "json"], flag("Options", "-o --output", "FORMAT", "text or json.")]
Syntax = Annotated[Literal["yaml", "json"], flag("Options", "-o --output", "FORMAT", "yaml or json.")]
Report = Annotated[Path | None, flag("Options", "--report", "FILE", "Also write a self-contained HTML report.")]
Yes = Annotated[bool, flag("Options", "-y --yes", None, "On a terminal, don't show the plan and ask first.")]
Namespace = Annotated[Text, flag("Cluster", "-n --namespace", "NAME", "Holds the release, and objects that name none.")]
Kubeconfig = Annotated[Path | None, flag("Cluster", "--kubeconfig", "FILE", "As in kubectl.")]
Context = Annotated[Text, flag("Cluster", "--context", "NAME", "As in kubectl.")]


@dataclass
class Project:
    project: Annotated[Path | None, flag("Options", "--project", "FILE", "Default: moorage.yaml, if it is here.")]


@dataclass
class Access:
    namespace: Namespace
    kubeconfig: Kubeconfig
    context: Context
    impersonate: Annotated[Text, flag("Cluster", "--as", "USER", "Act as this user.")]
    impersonate_groups: Annotated[Texts, flag("Cluster", "--as-group", "GROUP", "And in this group. Repeats.")]


@dataclass
class Placing:
    namespace: Annotated[Text, flag("Sources", "-n --namespace", "NAME", "For objects that name none.")]


@dataclass
class Source:
    paths: Annotated[
        Texts, flag("Sources", "-f --filename", "SRC", "A file, folder, URL, chart, or - for stdin. Repeats.")
    ]
    values: Annotated[Texts, flag("Sources", "--values", "FILE", "Helm values. Repeats.")]
    set: Annotated[Texts, flag("Sources", "--set", "KEY=VALUE", "One Helm value. Repeats.")]
    set_string: Annotated[Texts, flag("Sources", "--set-string", "KEY=TEXT", "The same, always a string.")]
    set_file: Annotated[Texts, flag("Sources", "--set-file", "KEY=FILE", "The same, read from a file.")]
    set_json: Annotated[Texts, flag("Sources", "--set-json", "KEY=JSON", "The same, in JSON.")]
    skip_crds: Annotated[Switch, flag("Sources", "--skip-crds", None, "Leave out a chart's crds/ folder.")]
    repo: Annotated[Text, flag("Sources", "--repo", "URL", "The chart repository in which to find -f NAME.")]
    chart_version: Annotated[Text, flag("Sources", "--chart-version", "VERSION", "Of a chart reference.")]
    plain_http: Annotated[Switch, flag("Sources", "--plain-http", None, "Reach chart registries without TLS.")]
    ca_file: Annotated[Path | None, flag("Sources", "--ca-file", "FILE", "Trust this authority when fetching charts.")]
    ext_str: Annotated[Texts, flag("Sources", "-V --ext-str", "KEY=TEXT", "A Jsonnet external variable.")]
    ext_code: Annotated[Texts, flag("Sources", "--ext-code", "KEY=CODE", "The same, as code.")]
    tla_str: Annotated[Texts, flag("Sources", "--tla-str", "KEY=TEXT", "A Jsonnet top-level argument.")]
    tla_code: Annotated[Texts, flag("Sources", "--tla-code", "KEY=CODE", "The same, as code.")]
    environment: Annotated[Text, flag("Sources", "--environment", "NAME", "Which inline Tanka environment.")]


@dataclass
class Shape:
    platform: Annotated[
        Text, flag("Sources", "--platform", "NAME", "auto, none or a name. Default: auto; none without a cluster.")
    ]
    config: Annotated[Texts, flag("Sources", "--config", "CONFIGMAP/KEY=VALUE", "Set a key of a ConfigMap.")]


@dataclass
class Part:
    targets: Annotated[
        Texts, flag("Part of a release", "-t --target", "REGEX", "Match kind/name; a leading ! excludes. Repeats.")
    ]
    selector: Annotated[Text, flag("Part of a release", "-l --selector", "SELECTOR", "Match labels.")]


@dataclass
class Pace:
    timeout: Annotated[Text, flag("Waiting", "--timeout", "DURATION", "For the whole run. Default: 10m.")]
    concurrency: Annotated[int | None, flag("Waiting", "--concurrency", "N", "Requests at once. Default: 64.")]


@dataclass
class Judging:
    health_rules: Annotated[Path | None, flag("Waiting", "--health-rules", "FILE", "Your readiness rules.")]


@dataclass
class Waiting:
    wait: Annotated[Switch, flag("Waiting", "--wait/--no-wait", None, "With --no-wait, wait only for prerequisites.")]
    fail_after: Annotated[
        Text,
        flag("Waiting", "--fail-after", "DURATION", "Give up on a crash loop or image pull. Default: 2m; off: never."),
    ]


@dataclass
class Ending:
    stable_for: Annotated[
        Text, flag("Waiting", "--stable-for", "DURATION", "Changed workloads must stay ready this long.")
    ]
    on_failure: Annotated[
        Literal["continue", "abort", "rollback"] | None,
        flag("Waiting", "--on-failure", "POLICY", "continue, abort or rollback. Default: continue."),
    ]
    keep_revisions: Annotated[int | None, flag("Options", "--keep-revisions", "N", "Default: 10.")]


@dataclass
class Conformance:
    ignore_paths: Annotated[
        Texts, flag("Safety", "--ignore-path", "KIND/NAME:PATH", "Leave this field to others. Repeats.")
    ]
    roll_on_config: Annotated[
        Switch, flag("Safety", "--roll-on-config", None, "Restart workloads whose ConfigMap or Secret changes.")
    ]


@dataclass
class Ownership:
    prune: Annotated[Switch, flag("Safety", "--prune/--no-prune", None, "Delete what the sources dropped.")]
    allow_empty: Annotated[Switch, flag("Safety", "--allow-empty", None, "Accept sources with no objects.")]
    adopt: Annotated[Switch, flag("Safety", "--adopt", None, "Take over objects that exist already.")]
    create_namespace: Annotated[
        Switch, flag("Safety", "--create-namespace", None, "Create the release's namespace if it is missing.")
    ]
    prune_volumes: Annotated[Switch, flag("Safety", "--prune-volumes", None, "Prune claims and volumes too.")]
    allow_replace: Annotated[
        Switch, flag("Safety", "--allow-replace", None, "Delete and create an object to change an immutable field.")
    ]
    grant_privilege: Annotated[
        Switch, flag("Safety", "--grant-privilege", None, "Let the platform grant privileges that it needs.")
    ]


RUNNING = Pace, Waiting, Judging, Ownership  # of every command that deploys
