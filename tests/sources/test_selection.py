"""Selecting a project's releases, and telling them apart on a cluster."""

import pytest
import yaml

import moorage
from moorage import InputError, Selection
from tests.builders import config_map

RELEASES = [
    {"name": "net"},
    {"name": "db", "needs": ["net"], "labels": {"tier": "data"}},
    {"name": "api", "needs": ["db"], "labels": {"tier": "back", "team": "shop"}},
    {"name": "web-a", "needs": ["api"], "labels": {"tier": "front", "team": "shop"}},
    {"name": "web-b", "labels": {"tier": "front"}},
    {"name": "web-old", "enabled": False, "labels": {"tier": "retired"}},
]


@pytest.fixture
def read(tmp_path):
    def read(releases=RELEASES, env=None, **top):
        entries = [{"sources": [f"{number}.yaml"], **each} for number, each in enumerate(releases)]
        for number in range(len(releases)):
            (tmp_path / f"{number}.yaml").write_text(moorage.to_yaml([config_map(f"c{number}")]))
        (tmp_path / "moorage.yaml").write_text(yaml.safe_dump({"releases": entries, **top}, sort_keys=False))
        return moorage.read_project(tmp_path, env=env)

    return read


@pytest.mark.parametrize(
    ("selection", "names"),
    [
        (Selection(), "net db api web-a web-b"),
        ("web-*", "web-a web-b"),
        (Selection(["web-b", "db"]), "db web-b"),
        (Selection(labels="tier=front,team"), "web-a"),
        (Selection(labels=["tier=data", "tier in (back)"]), "db api"),
        (Selection(labels="tier!=front"), "net db api"),
        (Selection(labels="!canary,tier=data"), "db"),
        (Selection("web-*", "team=shop"), "web-a"),
        (Selection("web-a", with_needs=True), "net db api web-a"),
        (Selection(["db", "nothing"], strict=False), "db"),
    ],
)
def test_what_is_selected(read, selection, names):
    project = read().select(selection)
    assert [each.name for each in project.chosen("")] == names.split()
    assert len(moorage.render(project)) == len(names.split())
    assert {node.release for node in moorage.dependencies(project).nodes.values() if node.definition} == {
        *names.split()
    }


@pytest.mark.parametrize(
    ("names", "labels", "cause"),
    [
        (["db", "apu"], [], "no release apu; did you mean api"),
        (["db", "wbe-*"], [], "no release that matches wbe-*; did you mean web-"),
        (["web-old"], [], "release web-old is not enabled"),
        ([], ["tier=retired"], "release web-old is not enabled"),
        ([], ["teir=front"], "the label teir; did you mean tier?"),
        ([], ["tier=data", "tier=frnot"], "the label tier=frnot; did you mean front?"),
        ([], ["tier!=frnot"], "did you mean front?"),
        ([], ["!teem"], "did you mean team?"),
        ([], ["tier=x"], "the values of tier are back, data, front, retired"),
        ([], ["tier=data,team=shop"], "no release with the labels tier=data,team=shop"),
        (["db", "web-a"], ["tier=front"], "no release db with the labels tier=front"),
        ([], ["tier in"], "invalid label selector"),
        ([], [" "], "a label selector is empty"),
        (["db", ""], [], "NAME is empty"),
    ],
)
def test_each_part_of_a_selection_has_to_match(read, names, labels, cause):
    with pytest.raises(InputError) as refusal:
        moorage.render(read().select(Selection(names, labels)))
    assert cause in str(refusal.value)


def test_a_selection_need_match_on_only_one_context(read):
    releases = [{"name": "app", "labels": {"region": "${context}"}}]
    project = read(releases, "prod", environments={"prod": {"contexts": ["eu", "us"]}})
    project = project.select(Selection(labels="region=us"))
    assert (project.chosen("eu"), len(project.chosen("us")), list(project.contexts_to_visit())) == ((), 1, ["us"])


def test_a_release_name_is_unique_only_in_its_namespace(read):
    one, other = ({"name": name, "releaseName": "policy", "namespace": name} for name in "ab")
    assert [each.release_name for each in read([one, other]).releases] == ["policy", "policy"]
    with pytest.raises(InputError, match="no release policy; that is the releaseName of a, b"):
        read([one, other]).select("policy").chosen("")
    assert len(read([one, other | {"namespace": "a", "enabled": False}]).releases) == 2
    with pytest.raises(
        InputError, match=r"yaml:7: release b would be policy in namespace a, as release a at \S+yaml:2"
    ):
        read([one, other | {"namespace": "a"}])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"releaseName": "No"}, "'No' cannot name a release"), ({"labels": {"a b": "c"}}, "'a b=c' cannot be a label")],
)
def test_a_bad_release_name_or_label_has_its_line(read, keys, cause):
    with pytest.raises(InputError, match=rf"moorage.yaml:5: .*{cause}"):
        read([{"name": "a", **keys}])


def test_another_name_for_a_file_of_one_release_is_another_release(tmp_path):
    (tmp_path / "moorage.yaml").write_text("{name: shop, releaseName: old, sources: [a.yaml]}")
    project = moorage.read_project(tmp_path)
    assert [project.select(name).releases[0].release_name for name in ("shop", "copy")] == ["old", "copy"]
