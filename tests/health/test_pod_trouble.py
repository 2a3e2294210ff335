import pytest

from moorage.health.pods import AFTER_RESTART, AFTER_START, Trouble, last_exit, trouble, unproven

CRASH = {"terminated": {"exitCode": 3, "reason": "Error"}}
EXIT = "Error: container main exited with code 3"


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def pod_with(state, **container):
    return {"status": {"containerStatuses": [{"name": "main", "state": state, **container}]}}


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({}, None),
        (pod_with(waiting("ContainerCreating")), Trouble("ContainerCreating", False, "main")),
        (
            pod_with({"running": {}}, ready=False),
            Trouble("container main is not ready", False, "main", is_running=True),
        ),
        (pod_with({"terminated": {"exitCode": 0}}), None),
        (pod_with({"running": {}}, ready=True, restartCount=5, lastState=CRASH), None),
        (pod_with(waiting("ImagePullBackOff", "not found")), Trouble("ImagePullBackOff: not found", True, "main")),
        (pod_with(waiting("RegistryUnavailable")), Trouble("RegistryUnavailable", False, "main")),
        (pod_with(CRASH), Trouble(EXIT, False, "main", has_logs=True)),
        (
            {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}},
            Trouble("Unschedulable", fatal=False),
        ),
    ],
)
def test_trouble(pod, expected):
    assert trouble(pod) == expected


@pytest.mark.parametrize(
    ("state", "previous"), [(waiting("CrashLoopBackOff"), True), ({"running": {}}, True), (CRASH, False)]
)
def test_a_crash_loop_is_fatal_at_every_point_of_its_cycle(state, previous):
    found = trouble(pod_with(state, restartCount=4, lastState=CRASH))
    assert found.message.endswith(EXIT)
    assert (found.fatal, found.has_logs, found.previous) == (True, True, previous)


def test_an_init_container_is_blamed_rather_than_those_that_wait_for_it():
    pod = pod_with(waiting("PodInitializing"))
    pod["status"]["initContainerStatuses"] = [{"name": "setup", "state": waiting("CreateContainerConfigError")}]
    assert trouble(pod) == Trouble("CreateContainerConfigError", True, "setup")


@pytest.mark.parametrize("field", ["containers", "initContainers"])
@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        ({}, {}, [AFTER_START]),
        ({"livenessProbe": {}}, {}, [AFTER_START]),
        ({"readinessProbe": {}}, {}, []),
        ({"startupProbe": {}}, {}, []),
        ({}, {"containerID": ""}, []),
        ({}, {"state": {"terminated": {"exitCode": 0}}}, []),
        ({"readinessProbe": {}}, {"restartCount": 1}, [AFTER_RESTART]),
    ],
)
def test_how_long_a_container_has_to_stay_up(field, spec, status, expected):
    running = {"name": "main", "containerID": "containerd://1", "state": {"running": {}}} | status
    pod = {"spec": {field: [{"name": "main", **spec}]}, "status": {f"{field[:-1]}Statuses": [running]}}
    assert [seconds for _, seconds in unproven(pod)] == expected


def test_the_last_exit_is_found_whatever_its_code_and_after_a_restart():
    assert last_exit(pod_with({"running": {}})) is None
    assert last_exit(pod_with({"terminated": {"exitCode": 0}})).message == "container main exited with code 0"
    found = last_exit(pod_with({"running": {}}, ready=True, restartCount=1, lastState=CRASH))
    assert found == Trouble(f"Just restarted: {EXIT}", False, "main", has_logs=True, previous=True)
