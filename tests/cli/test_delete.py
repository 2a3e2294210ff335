from tests.builders import annotated, config_map, job


def test_a_failing_hook_is_passed_over_with_the_flag_that_the_error_names(cli, project):
    failing = annotated(job("backup", pods={"node": {"fail": "Error"}}), {"helm.sh/hook": "pre-delete"})
    assert cli("apply --create-namespace", config_map("settings"), failing).code == 0
    failed = cli("delete")
    assert failed.code == 1 and "--no-hooks" in failed.out + failed.err
    assert "waiting for upgrade" not in failed.out
    assert cli("delete --no-hooks").code == 0
