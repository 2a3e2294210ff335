"""Deploys a small web server to the current context: load, filter, transform, plan, and apply with events.

    python examples/library/deploy.py [NAMESPACE]

Try it on `moorage sandbox up`. To remove it again: `moorage delete web -n NAMESPACE`.
"""

import sys
from pathlib import Path

import moorage
from moorage.predicates import kind
from moorage.transforms import patch, with_images, with_labels

WEB = Path(__file__).resolve().parents[1] / "kustomize" / "base" / "web.yaml"
SETTINGS = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"GREETING": "Ahoy"}}


def definitions() -> moorage.Manifest:
    manifest = moorage.load(WEB).filter(~kind("Service")).append(SETTINGS)
    return manifest.transform(
        with_images({"nginx": ":1.29"}),
        with_labels({"team": "harbour"}, pods=True),
        patch({"spec": {"replicas": 2}}, where=kind("Deployment")),
    )


def show(event: moorage.Event) -> None:
    match event:
        case moorage.Progressed(outcome):
            print(f"{outcome.ref}: {outcome.state} {outcome.reason}".rstrip())
        case moorage.Notice(message):
            print(message)


def main(namespace: str = "web") -> int:
    manifest = definitions()
    plan = moorage.plan("web", manifest, namespace=namespace, create_namespace=True)
    for outcome in plan.objects:
        print(f"plan: {outcome.action} {outcome.ref}")

    result = moorage.apply("web", manifest, namespace=namespace, create_namespace=True, timeout=120, on_event=show)
    if not result.ok:  # a run that fails is a result, not an exception
        print(f"revision {result.revision} failed {result.error}".rstrip(), file=sys.stderr)
        return 1
    print(f"revision {result.revision} is ready")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:2]))
    except moorage.MoorageError as error:
        sys.exit(f"refused: {error}")
