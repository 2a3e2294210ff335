"""A stand-in for every volume provisioner. The real controller manager does the binding."""

from moorage.kube.resources import STORAGE_CLASSES, VOLUMES
from moorage.manifest.definition import Json, annotations_of, dig
from moorage.sandbox.node.kubelet import NAME
from moorage.sandbox.node.mirror import View, place

PROVISIONER = "sandbox.moorage.dev/simulated"
_MADE_BY = "pv.kubernetes.io/provisioned-by"

DEFAULT_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": PROVISIONER,
    "volumeBindingMode": "WaitForFirstConsumer",
}


async def provision(view: View, claim: Json) -> None:
    spec, uid = claim["spec"], claim["metadata"]["uid"]
    is_due = "volume.kubernetes.io/storage-provisioner" in annotations_of(claim)  # the controller manager's request
    if not is_due or spec.get("volumeName") or "deletionTimestamp" in claim["metadata"]:
        return
    namespace, name = place(claim)
    storage_class = view.get(STORAGE_CLASSES, "", spec["storageClassName"])
    volume = {
        "metadata": {"name": f"pvc-{uid}", "annotations": {_MADE_BY: PROVISIONER}},
        "spec": {
            "claimRef": {"namespace": namespace, "name": name, "uid": uid},
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": dig(storage_class, "reclaimPolicy"),
            "hostPath": {"path": "/simulated"},
        },
    }
    await view.client.apply(VOLUMES, VOLUMES.identify(volume), manager=NAME)


async def reclaim(view: View, volume: Json) -> None:
    is_ours = annotations_of(volume).get(_MADE_BY) == PROVISIONER and "deletionTimestamp" not in volume["metadata"]
    is_released = dig(volume, "status", "phase") == "Released"
    if is_ours and is_released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
        await view.client.delete(VOLUMES, *place(volume), uid=volume["metadata"]["uid"])
