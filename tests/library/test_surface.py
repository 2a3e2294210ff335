"""The public names are a promise. A change here is a change to it, and to docs/library.md."""

import ast
import dataclasses
import re
from inspect import signature

import pytest

import moorage
from moorage.engine.options import ApplyOptions, Options
from tests.library.manual import ROOT, prose

COMMANDS = "apply delete diff history export_helm import_helm plan releases rollback run_flow show status test values"
COMMANDS += " deployed history_project rollback_project"
COMMANDS += " apply_project delete_project test_project import_helm_project plan_project status_project"
NAMES = {
    moorage: f"""{COMMANDS} __version__ aio predicates transforms
        load render diff_base dependencies judge lint fix run_function export to_yaml parse_duration
        read_project read_outline read_health_rules decode_statuses encode_status
        init import_helmfile lock outdated promote diff_envs ProjectRelease ChartSource GitSource Patch
        Manifest Sources Project Cluster HealthRule Platform Selection Site ControllerStatus
        Result ProjectResult OciSource Outcome Change Action State Ref Revision Graph Edge Finding Message
        ProjectRun Deployed
        ReleaseValues ChartValues Value Event Planned Progressed Notice Finished
        MoorageError InputError NoSuchReleaseError ClusterError""",
    moorage.aio: f"{COMMANDS} events watch watch_project",
    moorage.predicates: """Predicate all_of any_of everything nothing crds member_of
        kind group api_version name namespace label annotation selector targets""",
    moorage.transforms: "Transform in_namespace owned_by patch with_annotations with_images with_labels",
}
OPTIONS = {
    "cluster": None,
    "namespace": None,
    "timeout": 600,
    "wait": True,
    "concurrency": 64,
    "prune": True,
    "allow_empty": False,
    "adopt": False,
    "create_namespace": False,
    "prune_volumes": False,
    "keep_on_delete": False,
    "allow_replace": False,
    "ignore_paths": (),
    "roll_on_config": False,
    "regenerate": (),
    "on_failure": "continue",
    "only": None,
    "platform": "auto",
    "grant_privilege": False,
    "config": {},
    "health_rules": (),
    "fail_after": 120,
    "stable_for": 0,
    "keep_revisions": 10,
    "message": "",
    "confirm": None,
    "on_event": None,
}

PAGE = prose(ROOT / "docs/library.md")
MENTIONED = {word for span in re.findall(r"`([^`]+)`", PAGE) for word in re.findall(r"\w+", span)}

each_module = pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)


@each_module
def test_the_public_names_are_these(module):
    assert sorted(module.__all__) == sorted(NAMES[module].split())
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


@each_module
def test_the_manual_mentions_each_name(module):
    assert set(module.__all__) - MENTIONED == set()


def test_the_manual_mentions_each_field():
    records = "Result ProjectResult Outcome Change Ref Sources Project HealthRule Graph Edge Finding ControllerStatus"
    records += " ProjectRelease ChartSource GitSource OciSource Patch"
    fields = {(name, field) for name in records.split() for field in signature(getattr(moorage, name)).parameters}
    assert {(name, field) for name, field in fields if field not in MENTIONED} == set()


def test_the_options_and_their_defaults_are_these():
    assert dataclasses.asdict(Options()) == OPTIONS
    assert ApplyOptions.__annotations__ == {field.name: field.type for field in dataclasses.fields(Options)}


def test_the_manual_lists_each_option_with_its_default():
    table = PAGE.partition("\n### Options\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| `(\w+)` \| `([^`]+)` \|", table, re.MULTILINE)
    assert {name: ast.literal_eval(default) for name, default in rows} == OPTIONS
