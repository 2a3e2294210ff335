"""Adds the permissive stand-ins to a node."""

from functools import partial

import trustme

from moorage.kube import resources
from moorage.sandbox.credentials import encoded
from moorage.sandbox.node import kubelet, webhooks
from moorage.sandbox.node.mirror import Mirror, StandIn
from moorage.sandbox.node.permissive import addresses, aggregation, placement
from moorage.sandbox.node.permissive.makers import Makers
from moorage.sandbox.node.permissive.reports import Reporter


def start_permissive(mirror: Mirror, authority: trustme.CA) -> StandIn:
    """Returns the kubelet to use in place of the strict one."""
    mirror.follow(resources.SERVICE_ACCOUNTS, metadata_only=True)
    for resource in (resources.SERVICES, addresses.INGRESSES):
        mirror.follow(resource, partial(addresses.give_address, resource))
    mirror.follow(resources.PODS, placement.bind)
    bundle = encoded(authority.cert_pem.bytes())
    mirror.follow(aggregation.API_SERVICES, partial(webhooks.inject_bundle, aggregation.API_SERVICES, bundle))
    mirror.follow(aggregation.API_SERVICES, aggregation.announce)
    reporter = Reporter()
    mirror.follow(resources.CRDS, reporter.tend_crd)
    makers = Makers(reporter)
    return partial(kubelet.tend_pod, excuse=makers.excuse, on_success=makers.remember)
