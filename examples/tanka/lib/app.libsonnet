{
  // A Deployment and the Service in front of it.
  new(name, image, port, replicas=1):: {
    local labels = { app: name },

    deployment: {
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata: { name: name },
      spec: {
        replicas: replicas,
        selector: { matchLabels: labels },
        template: {
          metadata: { labels: labels },
          spec: { containers: [{ name: name, image: image, ports: [{ containerPort: port }] }] },
        },
      },
    },

    service: {
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { name: name },
      spec: { selector: labels, ports: [{ port: port }] },
    },
  },
}
