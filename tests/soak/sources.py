"""Random versions of a small application."""

import base64
from urllib.parse import quote_plus

from moorage.manifest.definition import Ref
from tests.builders import annotated, claim, config_map, crd, inside, job, service, thing, widget, workload
from tests.invariants import HOOK

IMPATIENT = {"moorage.dev/timeout": "1s"}
RETRIED = {"moorage.dev/retries": "1"}
# The share of rounds that have each part. With few parts in a round, they meet often; the last two are slow.
PARTS = {
    "password": 0.6,
    "web": 0.4,
    "database": 0.35,
    "immutables": 0.4,
    "data": 0.6,
    "kept": 0.5,
    "legacy": 0.5,
    "hooks": 0.4,
    "widgets": 0.15,
    "own_namespace": 0.07,
}


def secret_of(name, value):
    return thing("v1", "Secret", name, data={"k": base64.b64encode(value.encode()).decode()})


def legacy_objects():
    """They are there before the release, which has to adopt them."""
    return [secret_of("legacy", "from/the old+days"), claim("legacy")]


class Sources:
    def __init__(self, dice, namespace):
        self.dice, self.namespace = dice, namespace
        self.group, self.own = f"{namespace}.example.com", f"{namespace}-own"
        self.parts = [part for part, share in PARTS.items() if dice.random() < share]
        self.drawn, self.broken = [], []
        self._deletes_claims = dice.random() < 0.4

    def draw(self, *, broken=False):
        """Definitions by Ref, unlike any drawn before. Broken ones never become ready."""
        self._password = f"pw/{self.dice.getrandbits(48):012x} &+"
        parts = [part for part in self.parts if self.dice.random() < 0.7]
        bodies = [config_map("anchor", serial=str(len(self.drawn)))]
        bodies += [self._settings(f"c{number}") for number in range(5) if self.dice.random() < 0.6]
        self._breaks = self.dice.choice(["task", *(p for p in parts if p in ("web", "database"))]) if broken else ""
        bodies += [body for part in parts for body in getattr(self, part)()]
        if self._breaks == "task":
            node = {"fail": "Error", "log": f"cannot log in with {self._password}" * ("password" in parts) or "no"}
            bodies.append(annotated(job(f"task-{len(self.drawn)}", pods={"node": node}), RETRIED))
        placed = [body if _is_placed(body) else inside(self.namespace, body) for body in bodies]
        self.drawn.append({Ref.of(body): body for body in placed})
        self.broken += self.drawn[-1:] * broken
        return self.drawn[-1]

    def _version(self):
        return str(self.dice.randint(1, 3))

    def _settings(self, name):
        return config_map(name, k=self._version(), **{f"only-{self._version()}": "yes"})

    def _workload(self, name, kind, pods, **spec):
        if self._breaks != name:
            return workload(name, kind, pods=pods, **spec)
        stuck = workload(name, kind, pods=pods | {"node": {"fail": "ImagePullBackOff"}}, **spec)
        return annotated(stuck, IMPATIENT | (RETRIED if kind == "StatefulSet" else {}))

    def password(self):
        url = f"postgres://app:{quote_plus(self._password)}@db"
        return [secret_of("password", self._password), config_map("address", url=url)]

    def web(self):
        settings = f"web-{self._version()}"
        pods = {"volumes": [{"name": "settings", "configMap": {"name": settings}}]}
        accounts = [thing("v1", "ServiceAccount", "web")] * (self.dice.random() < 0.4)
        pods |= {"serviceAccountName": "web"} if accounts else {}
        return [config_map(settings, k="v"), *accounts, self._workload("web", "Deployment", pods), service("web")]

    def database(self):
        spec = {
            "serviceName": self.dice.choice("aab"),  # immutable
            "podManagementPolicy": "Parallel",  # or a pod that never started would block every later rollout
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}],
        }
        if self._deletes_claims:
            spec["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": "Delete"}
        return [self._workload("database", "StatefulSet", {}, **spec)]

    def immutables(self):
        once = job("once", pods={"image": f"task:{self.dice.choice('aab')}"})
        return [once, config_map("fixed", k=self.dice.choice("aab")) | {"immutable": True}]

    def data(self):
        return [claim("data")]

    def kept(self):
        return [annotated(body, {"moorage.dev/keep": "true"}) for body in (self._settings("kept"), claim("kept"))]

    def legacy(self):
        return legacy_objects() if self.drawn else []  # so that there is a revision from before the adoption

    def hooks(self):
        key = annotated(secret_of("key", f"key/{self.dice.getrandbits(48):012x}"), {HOOK: "pre-install"})
        moments = self.dice.choice(["pre-install,pre-upgrade", "post-upgrade,pre-rollback", "pre-delete"])
        policy = {"helm.sh/hook-delete-policy": self.dice.choice(["hook-succeeded", "before-hook-creation"])}
        return [key, annotated(job("migrate"), {HOOK: moments} | policy)]

    def widgets(self):
        return [crd(self.group), widget(self.group, k=self._version())]

    def own_namespace(self):
        return [thing("v1", "Namespace", self.own), inside(self.own, self._settings("inner"))]


def _is_placed(body):
    return body["kind"] in ("Namespace", "CustomResourceDefinition") or "namespace" in body["metadata"]
