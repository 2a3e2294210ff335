from moorage import Deployed, Revision
from moorage.release.revision import ChartVersion, RunDetails
from moorage.release.runs import History, runs_of
from moorage.report.history import deployed_lines, release_lines, run_lines
from tests.report.results import text


def revision(result="deployed", **fields):
    return Revision("web", "shop", 3, "upgrade", result, "ci", "2026-03-02T10:15:00Z", 1, {}, (), "", **fields)


def test_what_differs_between_environments_is_marked():
    def at(env, name, found):
        return Deployed(env, "", name, "shop", found.result if found else "not deployed", revision=found)

    old, new = ((ChartVersion("db", version, "17"),) for version in ("1.0.0", "1.1.0"))
    found = [
        at("dev", "db", revision(charts=new)),
        at("dev", "web", revision(images=("nginx:1.29", "redis:7"))),
        at("dev", "mail", revision()),
        at("prod", "db", revision("failed", charts=old)),
        at("prod", "web", revision(images=("nginx:1.28", "redis:7"))),
        at("prod", "mail", None),
    ]
    assert text(deployed_lines(found)).splitlines()[:5] == [
        "RELEASE  dev             prod",
        "db       1.1.0 (app 17)  1.0.0 (app 17), failed  ≠",
        "web      revision 3      revision 3",
        "  nginx  1.29            1.28                    ≠",
        "mail     revision 3      not deployed",
    ]
    assert text(release_lines([revision(charts=old)])).split()[-3:] == ["db", "1.0.0", "17"]


def test_a_message_cannot_pass_for_a_run_or_fill_the_screen():
    run = RunDetails("", "apply", 7, "Fix\n8  deployed" + "\nmore" * 9, "5f0c9b1e" * 5, "alice", dirty=True)
    assert text(run_lines(runs_of([History("", "web", [revision("failed", run=run)])]))).splitlines()[1:] == [
        "7    2026-03-02T10:15:00Z  failed  apply    ci  5f0c9b1e (dirty)  alice",
        *("    │ Fix", "    │ 8  deployed", "    │ more", "    │ more", "    │ …"),
        "    web 3 (upgrade, failed)",
    ]
