"""The simulated node: stand-ins for a kubelet, a volume provisioner, webhook servers, cert-manager and istiod."""
