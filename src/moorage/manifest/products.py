"""What moorage knows of particular products. To teach it another, add a row.

How their resources report readiness is in `health/families.py`.
"""

from moorage.manifest.definition import GroupKind

# By the end of a webhook's name: the fields that its own server rewrites.
REWRITTEN_WEBHOOK_FIELDS = {
    "istio.io": ("failurePolicy", "clientConfig.caBundle"),
    "knative.dev": ("rules", "namespaceSelector", "objectSelector", "reinvocationPolicy", "clientConfig.service.path"),
}

# Parts of the annotation keys that ask a controller to fill in an object's `caBundle`.
CA_INJECTION_MARKERS = ("inject-ca",)

# ConfigMaps that a controller puts in every namespace, so that they are no reason to keep one.
CONFIG_MAPS_EVERYWHERE = ("istio-ca-root-cert", "istio-ca-crl")

# Annotations by which a controller names, in place of an owner, the object that it made something for.
MADE_FOR: dict[str, GroupKind] = {"cert-manager.io/certificate-name": ("cert-manager.io", "Certificate")}
