"""Every shared flag, defined once. One that isn't given is None, so that moorage.yaml or the library decides.

A group holds Typer's annotations by name, which is that of the library's keyword argument wherever there is one.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from moorage.errors import InputError

Text = str | None
Texts = list[str] | None
Switch = bool | None
Group = dict[str, Any]


def flag(usage: str, text: str, heading: str = "Options", **more: Any) -> Any:
    """`usage` holds the flag's names and then, unless it is a switch, a word for its value: `-o --output FORMAT`."""
    names = usage.split()
    metavar = None if names[-1].startswith("-") else names.pop()
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=heading, show_default=False, **more)


def group(heading: str, **flags: tuple[Any, str, str]) -> Group:
    """Flags under one heading of the help, each given as its type, its usage and what it does."""
    return {name: Annotated[kind, flag(usage, text, heading)] for name, (kind, usage, text) in flags.items()}


# Flags of Helm and kubectl, and what does their job here.
_INSTEAD = {
    "--atomic": "use --on-failure rollback",
    "--rollback-on-failure": "use --on-failure rollback",
    "--dry-run": "use `moorage plan`",
    "--install": "leave it out, since apply both installs and upgrades",
    "--kube-context": "use --context",
    "--recursive": "leave it out, since -f reads all of a folder",
    "--server-side": "leave it out, since every apply is server-side",
    "--version": "for a chart's version, use --chart-version",
}
# These flags say what a command acts on, so passing over one could act on something else.
_TARGETS = {"env", "namespace", "context", "kubeconfig", "project", "selector", "targets", "plan", "labels"}


class GroupedHelp(TyperCommand):
    """Plain help with a heading for each group of flags. Typer draws those only with rich, which is slow to import."""

    allow_extra_args = True  # so that parse_args can refuse them in its own words

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {name for parameter in self.params for name in parameter.opts}
        flags = (word.partition("=")[0] for word in args if "--filename" in own and not ctx.resilient_parsing)
        if foreign := next((name for name in flags if name in _INSTEAD and name not in own), None):
            ctx.fail(f"No such option: {foreign}; {_INSTEAD[foreign]}")
        if not ctx.resilient_parsing:
            self._refuse_unclear_targets(ctx, args)
        if (extra := super().parse_args(ctx, args)) and not ctx.resilient_parsing:
            hint = "; put -f before each file, folder or chart" if "--filename" in own else ""
            ctx.fail(f"Got an unexpected argument: {extra[0]}{hint}")
        return extra

    def _refuse_unclear_targets(self, ctx: Any, args: list[str]) -> None:
        """Click takes the last of two values, and an empty one, as from a shell variable that is not set, for none."""
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter in (each for each in self.params if each.name in _TARGETS):
            if given.count(parameter) > 1 and not parameter.multiple:
                ctx.fail(f"{parameter.opts[0]} is given twice; give it once")
            if (value := values.get(str(parameter.name))) == "" or (parameter.multiple and "" in (value or ())):
                raise InputError(f"{parameter.opts[0]} is empty; give it a value, or leave it out")

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                default = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or default, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=26)


Name = Annotated[Text, typer.Argument(metavar="NAME", help="The release. Default: the name in moorage.yaml.")]
Names = Annotated[
    Texts, typer.Argument(metavar="[NAME]...", help="Releases, or globs such as 'web-*'. Default: all in moorage.yaml.")
]
Number = Annotated[int | None, typer.Argument(metavar="REVISION", min=1, help="A number from `moorage history`.")]
Output = Annotated[Literal["text", "json"], flag("-o --output FORMAT", "Print text or json.")]
PlanOutput = Annotated[Literal["text", "json", "markdown"], flag("-o --output FORMAT", "Print text, json or markdown.")]
Syntax = Annotated[Literal["yaml", "json"], flag("-o --output FORMAT", "Print yaml or json.")]
Report = Annotated[Path | None, flag("--report FILE", "Also write a self-contained HTML report.")]
Full = Annotated[bool, flag("--full", "Show new objects in full, and don't fold repeated changes.")]
Yes = Annotated[bool, flag("-y --yes", "Don't ask for confirmation.")]

HandOver = Annotated[
    bool, flag("--hand-over", "After the apply, leave the repository to its controller.", "Argo CD and Flux")
]

_GIVEN = "--given FILE", "Objects that the cluster holds, such as a Secret of valuesFrom. Repeats."
Given = Annotated[Texts, flag(*_GIVEN, "Argo CD and Flux")]

FILE = group("Project", project=(Path | None, "--project FILE", "The project file. Default: ./moorage.yaml."))
REPOSITORY = group(
    "Argo CD and Flux",
    argocd=(Text, "--argocd PATH", "Read these Applications or ApplicationSets, in place of a moorage.yaml."),
    flux=(Text, "--flux PATH", "Read this folder of a Flux cluster, in place of a moorage.yaml."),
    given=(Texts, *_GIVEN),
    mirrors=(Texts, "--mirror URL=URL|FOLDER", "Read a source from another place. Repeats."),
    destinations=(Texts, "--destination NAME=CONTEXT", "The context of another cluster that is deployed to. Repeats."),
)
PROJECT = FILE | group("Project", env=(Text, "-e --env ENV", "The project's environment to use.")) | REPOSITORY
LABELS = group(
    "Project",
    labels=(
        Texts,
        "-L --labels SELECTOR",
        "Act only on the releases with these labels. Repeats, to add more releases.",
    ),
    with_needs=(Switch, "--with-needs", "Also act on the releases that the selected ones need."),
)
SELECTION: Group = {"names": Names} | LABELS  # a command that takes these finds them in `settings.selection`
OFFLINE = PROJECT | group("Project", context=(Text, "--context NAME", "Which of the environment's clusters to use."))
ASSUMED = group(
    "In place of a cluster",
    kube_version=(Text, "--kube-version VERSION", "The Kubernetes version to assume, such as 1.34."),
    api_versions=(Texts, "--api-versions GROUP/VERSION", "An API that charts see as served. Repeats."),
)
ASKING: Group = {"yes": Yes, "output": Output, "page": Report}
ACCESS = group(
    "Cluster",
    namespace=(Text, "-n --namespace NAME", "The release's namespace, and the default for its objects."),
    kubeconfig=(Path | None, "--kubeconfig FILE", "The kubeconfig to use, as in kubectl."),
    context=(Text, "--context NAME", "The kubeconfig context. With -e, it must belong to the environment."),
    impersonate=(Text, "--as USER", "Impersonate this user."),
    impersonate_groups=(Texts, "--as-group GROUP", "Impersonate this group. Repeats."),
)
PLACING = group("Sources", namespace=(Text, "-n --namespace NAME", "The namespace for objects that have none."))
SOURCE = group(
    "Sources",
    paths=(Texts, "-f --filename SRC", "A file, folder, URL, chart, or - for stdin. Repeats."),
    values=(Texts, "--values FILE", "A file of Helm values, or - for stdin. Repeats."),
    set=(Texts, "--set KEY=VALUE", "One Helm value. Repeats."),
    set_string=(Texts, "--set-string KEY=TEXT", "One Helm value, as a string. Repeats."),
    set_file=(Texts, "--set-file KEY=FILE", "One Helm value, read from a file. Repeats."),
    set_json=(Texts, "--set-json KEY=JSON", "One Helm value, as JSON. Repeats."),
    skip_crds=(Switch, "--skip-crds", "Leave out a chart's crds/ folder."),
    repo=(Text, "--repo URL", "The chart repository in which to find -f NAME."),
    chart_version=(Text, "--chart-version VERSION", "The version of the chart to fetch, or a range such as ^2."),
    plain_http=(Switch, "--plain-http", "Reach chart registries without TLS."),
    ca_file=(Path | None, "--ca-file FILE", "Trust this CA certificate when fetching charts."),
    ext_str=(Texts, "-V --ext-str KEY=TEXT", "A Jsonnet external variable."),
    ext_code=(Texts, "--ext-code KEY=CODE", "A Jsonnet external variable, as code."),
    tla_str=(Texts, "--tla-str KEY=TEXT", "A Jsonnet top-level argument."),
    tla_code=(Texts, "--tla-code KEY=CODE", "A Jsonnet top-level argument, as code."),
    environment=(Text, "--environment NAME", "The inline Tanka environment. For a project's environment, use -e."),
)
SHAPE = group(
    "Sources",
    platform=(
        Text,
        "--platform NAME",
        "Adapt objects to a platform such as openshift, or to none. Default: detect it from the cluster.",
    ),
    config=(Texts, "--config CONFIGMAP/KEY=VALUE", "Set a key of a ConfigMap before it is applied. Repeats."),
)
PART = group(
    "Part of a release",
    targets=(Texts, "-t --target REGEX", "Act only on objects whose kind/name matches. A leading ! excludes. Repeats."),
    selector=(Text, "-l --selector SELECTOR", "Act only on objects with these labels."),
)
PACE = group(
    "Waiting",
    timeout=(Text, "--timeout DURATION", "The time limit for the run. Default: 10m."),
    concurrency=(int | None, "--concurrency N", "How many API requests to send at once. Default: 64."),
)
JUDGING = group(
    "Waiting", health_rules=(Path | None, "--health-rules FILE", "A YAML file of your own readiness rules.")
)
WAITING = group(
    "Waiting",
    wait=(Switch, "--wait/--no-wait", "With --no-wait, wait only for hooks and for objects that others need."),
    fail_after=(
        Text,
        "--fail-after DURATION",
        "Fail when a crash loop, pull error or config error lasts this long. Default: 2m. off disables it.",
    ),
)
_Policy = Literal["continue", "abort", "rollback"] | None
ENDING = group(
    "Waiting",
    stable_for=(Text, "--stable-for DURATION", "Fail unless the changed workloads stay ready this long."),
    on_failure=(
        _Policy,
        "--on-failure POLICY",
        "After a failure: continue with the objects that don't depend on it (the default), abort, or rollback.",
    ),
)
HISTORY = group(
    "Options",
    message=(Text, "-m --message TEXT", "A note for the history, of up to 500 characters."),
    keep_revisions=(int | None, "--keep-revisions N", "How many revisions to keep, up to 100. Default: 10."),
)
CONFORMANCE = group(
    "Safety",
    ignore_paths=(Texts, "--ignore-path KIND/NAME:PATH", "Let this field keep its live value. Repeats."),
    roll_on_config=(Switch, "--roll-on-config", "Restart workloads whose ConfigMap or Secret changes."),
)
REGENERATING = group(
    "Safety", regenerate=(Texts, "--regenerate SECRET", "Make new values for what a chart generates there. Repeats.")
)
OWNERSHIP = group(
    "Safety",
    prune=(Switch, "--prune/--no-prune", "Delete objects that the sources no longer define. Default: on."),
    allow_empty=(Switch, "--allow-empty", "Prune even if a source gives no objects."),
    adopt=(Switch, "--adopt", "Take over objects that exist already, and a release that another deploys."),
    create_namespace=(Switch, "--create-namespace", "Create the release's namespace if it is missing."),
    prune_volumes=(Switch, "--prune-volumes", "Allow PersistentVolumeClaims and volumes to be pruned or replaced."),
    allow_replace=(Switch, "--allow-replace", "Delete and recreate an object to change an immutable field."),
    grant_privilege=(
        Switch,
        "--grant-privilege",
        "Let the platform grant extra rights, such as OpenShift's privileged SCC.",
    ),
)
PRUNING = group(
    "Safety", prune_releases=(Switch, "--prune-releases", "Also delete the releases that have left the project's file.")
)
ADOPTING = group("Safety", adopt=(Switch, "--adopt", "Act on a release that another project or an Install deploys."))
DELETING = ADOPTING | group("Safety", prune_volumes=(Switch, "--prune-volumes", "Delete claims and volumes too."))
DEPLOYING = PACE | WAITING | JUDGING | OWNERSHIP | ENDING | ASKING | PROJECT | HISTORY
