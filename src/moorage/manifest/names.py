"""Kubernetes' rules for the names of objects, labels and data keys."""

import re
from functools import lru_cache
from typing import NamedTuple

from moorage.manifest import kinds
from moorage.manifest.definition import GroupKind


class NameRule(NamedTuple):
    pattern: re.Pattern[str]
    longest: int
    alphabet: str

    def allows(self, name: str) -> bool:
        return len(name) <= self.longest and self.pattern.fullmatch(name) is not None

    def __str__(self) -> str:
        return f"use at most {self.longest} {self.alphabet}"


_PART = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_ENDS = "starting and ending with a letter or digit"
DNS_LABEL = NameRule(re.compile(_PART), 63, f"lower-case letters, digits and '-', {_ENDS}")
SUBDOMAIN = NameRule(re.compile(rf"{_PART}(?:\.{_PART})*"), 253, f"lower-case letters, digits, '-' and '.', {_ENDS}")
LABEL_VALUE = NameRule(
    re.compile(r"(?:[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?)?", re.ASCII), 63, f"letters, digits, '-', '_' and '.', {_ENDS}"
)
DATA_KEY = NameRule(re.compile(r"(?!\.\.|\.\Z)[-\w.]+", re.ASCII), 253, "letters, digits, '-', '_' and '.'")
# The least that any name must be. Its length is bounded only by the size of a request's URL.
PATH_SEGMENT = NameRule(re.compile(r"(?!\.\.?\Z)[^/%]+"), 8192, "characters other than '/' and '%'")

# What a renderer or a shell should have replaced: a mistake even where the server would store it.
PLACEHOLDER = re.compile(r"\$[({]|\{\{|<no value>")

# Every other built-in kind, and each that a CRD defines, takes a SUBDOMAIN.
BY_KIND: dict[GroupKind, NameRule] = {
    kinds.NAMESPACE: DNS_LABEL,
    kinds.SERVICE: DNS_LABEL,  # newer servers take a leading digit
    kinds.STATEFUL_SET: DNS_LABEL,
    kinds.CRON_JOB: SUBDOMAIN._replace(longest=52),
    kinds.JOB: SUBDOMAIN._replace(longest=63),  # the name becomes a label of its pods
    **dict.fromkeys(
        [
            *((kinds.RBAC, kind) for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")),
            kinds.API_SERVICE,
            ("", "Event"),
            ("certificates.k8s.io", "CertificateSigningRequest"),
            ("certificates.k8s.io", "ClusterTrustBundle"),
            ("coordination.k8s.io", "LeaseCandidate"),
            ("networking.k8s.io", "IPAddress"),
            ("policy", "PodDisruptionBudget"),
            ("storage.k8s.io", "CSIDriver"),
        ],
        PATH_SEGMENT,
    ),
}


@lru_cache(maxsize=4096)
def is_label_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return bool(name) and LABEL_VALUE.allows(name) and (not slash or SUBDOMAIN.allows(prefix))
