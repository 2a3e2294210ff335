"""A project's runs, and what undoes them, from its releases' revisions alone."""

import random

import pytest
from msgspec.structs import replace

from moorage import InputError
from moorage.release.record import Blob, Record
from moorage.release.revision import Revision, Rollback, RunDetails, with_charts
from moorage.release.runs import History, runs_of, undoing, without_repeats


class Records:
    """Keeps revisions as runs would write them. A release's content is one word, and its name may end in @CONTEXT."""

    def __init__(self, keep=100):
        self.keep, self.clock, self.records, self.deleted = keep, 0, {}, []

    @property
    def histories(self):
        live = (History(name.partition("@")[2], name, each.revisions) for name, each in self.records.items())
        return without_repeats([*live, *self.deleted])

    def details(self, number=None, command="apply", undoes=None):
        self.clock += 10
        last = max((each.number or 0 for each in runs_of(self.histories)), default=0)
        started = f"2026-03-02T{self.clock // 60:02}:{self.clock % 60:02}:00.000001Z"
        return RunDetails(started, command, last + 1 if number is None else number, undoes=undoes)

    def add(self, name, content, run, operation="", result="deployed"):
        record = self.records.get(name, Record())
        operation, at = operation or ("upgrade" if record.is_installed else "install"), run.started[:19] + "Z"
        new = Revision(name, "ns", record.next_number, operation, result, "alice", at, 1, {}, (), content, run=run)
        revisions = (*record.revisions, new)
        self.records[name] = Record(revisions, {each.digest: Blob("") for each in revisions}).trimmed(self.keep)

    def apply(self, contents=(), number=None, result="deployed", **named):
        run = self.details(number)
        for name, content in {**dict(contents), **named}.items():
            self.add(name, content, run, result=result)
        return run

    def delete(self, name, run=None):
        self.add(name, self.records[name].latest.digest, run or self.details(command="delete"), "delete")
        self.deleted.append(History("", name, self.records.pop(name).revisions, is_deleted=True))

    def undoing(self, run=None, only=None):
        histories = self.histories
        return undoing(histories, [each for each in histories if not only or each.name in only], run)

    def targets(self, run=None, only=None):
        return {history.name: revision and revision.digest for history, revision in self.undoing(run, only).targets}

    def roll_back(self, run=None, outcomes=lambda: "deployed"):
        """An outcome of None stands for a release that the killed rollback did not reach."""
        decided = self.undoing(run)
        details = self.details(command="rollback", undoes=decided.rollback)
        for history, revision in decided.targets:
            if (result := outcomes()) == "deployed" and not revision:
                self.delete(history.name, details)
            elif result and revision:
                self.add(history.name, revision.digest, details, f"rollback to {revision.number}", result)
            elif result:
                self.add(history.name, history.revisions[-1].digest, details, "delete", result)

    @property
    def state(self):
        return {name: (each.latest.digest, each.latest.result) for name, each in self.records.items()}


@pytest.fixture
def records():
    made = Records()
    made.apply(a="a1", b="b1")
    made.apply(a="a2")
    made.apply(b="b2", c="c1")
    return made


def test_the_last_run_is_undone_for_exactly_its_releases_and_an_earlier_one_for_all_that_differ(records):
    assert [(each.number, [r.release for r in each.releases]) for each in runs_of(records.histories)] == [
        (1, ["a", "b"]),
        (2, ["a"]),
        (3, ["b", "c"]),
    ]
    assert records.targets() == {"b": "b1", "c": None}
    assert records.targets(only="a") == {"a": "a1"}
    assert records.targets(1) == {"a": "a1", "b": "b1", "c": None}
    records.apply(a="a1")
    assert records.targets(1) == {"b": "b1", "c": None} and records.targets(4) == {}
    with pytest.raises(InputError, match=r"no run 9; .*: 4, 3, 2, 1"):
        records.targets(9)


@pytest.mark.parametrize("seed", range(40))
def test_however_often_a_rollback_is_killed_it_ends_where_the_first_was_going(seed):
    dice = random.Random(seed)
    records, states = Records(), {}
    for number in range(1, 6):
        names = ["a"] if number == 1 else dice.sample("abcd", dice.randint(1, 3))
        records.apply({name: f"{name}{number}" for name in names})
        states[number] = records.state
    run, records.keep = dice.choice([None, 1, 2, 3]), dice.choice([1, 2, 10])
    first = iter([dice.choice(["pending", "deployed"])])
    records.roll_back(run, lambda: next(first, None))
    for _ in range(3):
        records.roll_back(None, lambda: dice.choice([None, "pending", "failed", "deployed"]))
    records.roll_back()
    assert records.state == states[run or 4]
    assert records.undoing().is_repeated and records.targets() == {}


def test_a_failed_run_is_undone_to_the_last_good_revision_unless_it_has_undone_itself(records):
    records.apply(a="bad", result="failed")
    run = records.apply(a="worse", result="failed")
    assert runs_of(records.histories)[-1].result == "failed" and records.targets() == {"a": "a2"}
    records.add("a", "a2", run, "rollback to 2")
    assert records.targets() == {}


def test_a_rollback_by_name_is_finished_and_never_undone(records):
    records.add("a", "a1", records.details(command="rollback"), "rollback to 1", "pending")
    assert records.targets() == {"a": "a1"}
    records.add("a", "a1", records.details(command="rollback"), "rollback to 1")
    assert records.targets() == {}


def test_a_killed_rollback_of_some_releases_is_finished_for_no_other(records):
    run = records.details(command="rollback", undoes=Rollback(2, releases=("ns/a",)))
    records.add("a", "a1", run, "rollback to 1", "pending")
    assert records.targets() == {"a": "a1"}


def test_a_revision_that_is_no_longer_kept_is_refused_by_name():
    records = Records(keep=2)
    for number in "123":
        records.apply(a=number, **{f"b{number}": number})
    assert records.targets() == {"a": "2", "b3": None}
    with pytest.raises(InputError, match="release a no longer keeps the last good revision before revision 2"):
        records.targets(1)
    assert records.targets(1, only=["b2"]) == {"b2": None}


def test_an_older_revision_does_not_stand_in_for_one_that_was_dropped(records):
    records.apply(a="a3")
    records.keep = 1
    records.roll_back(1, lambda: "pending")
    assert [each.number for each in records.records["a"].revisions] == [1, 3, 4]
    with pytest.raises(InputError, match="release a no longer keeps"):
        records.targets(3)


def test_a_deleted_release_stays_in_the_history_and_stops_only_a_rollback_that_needs_it(records):
    records.delete("c")
    assert [each.command for each in runs_of(records.histories)] == ["apply", "apply", "apply", "delete"]
    with pytest.raises(InputError, match="release c has been deleted with its revisions"):
        records.targets()
    assert records.targets(2) == {"b": "b1"}


def test_the_note_of_a_delete_that_never_began_is_passed_over(records):
    before = records.records["c"]
    records.delete("c")
    records.records["c"] = before
    assert len(runs_of(records.histories)) == 3 and records.targets() == {"b": "b1", "c": None}


def test_two_runs_that_took_one_number_at_once_stay_apart(records):
    records.apply(a="a3", number=4)
    records.apply(b="b3", number=4)
    assert [each.number for each in runs_of(records.histories)] == [1, 2, 3, 4, 4]
    assert records.targets() == {"b": "b2"} and records.targets(3) == {"a": "a2", "b": "b2"}


def test_numbers_order_the_runs_of_a_cluster_whatever_the_clocks_say(records):
    records.clock = -10
    records.apply(a="a3")
    assert [each.number for each in runs_of(records.histories)] == [1, 2, 3, 4] and records.targets() == {"a": "a2"}


def test_the_last_run_may_have_a_lower_number_than_one_on_another_cluster():
    records = Records()
    records.apply({"a@eu": "1", "a@us": "1"})
    records.apply({"a@eu": "2"})
    records.apply({"a@eu": "3"})
    records.apply({"a@us": "2"}, number=2)
    assert [each.number for each in runs_of(records.histories)] == [1, 2, 3, 2] and records.targets() == {"a@us": "1"}


def test_revisions_of_earlier_versions_are_grouped_by_time_and_can_be_gone_back_to(records):
    for name, record in records.records.items():
        records.records[name] = Record(tuple(replace(each, run=None) for each in record.revisions))
    runs = runs_of(records.histories)
    assert [(each.number, each.command, len(each.releases)) for each in runs] == [
        (None, "apply", count) for count in (2, 1, 2)
    ]
    with pytest.raises(InputError, match="belongs to no numbered run"):
        records.targets()
    assert records.apply(a="a3").number == 1 and records.targets() == {"a": "a2"}


@pytest.mark.parametrize(
    ("source", "charts"),
    [
        ("cert-manager-v1.19.0", [("cert-manager", "v1.19.0")]),
        (f"k8s-2-go-1.2.3-rc.1, db-7, {'1' * 40}", [("k8s-2-go", "1.2.3-rc.1"), ("db", "7")]),
        ("", []),
    ],
)
def test_an_older_revisions_charts_are_read_from_its_source(source, charts):
    revision = with_charts(Revision("a", "ns", 1, "install", "deployed", "", "", 0, {}, (), "", source))
    assert [(each.name, each.version) for each in revision.charts] == charts
