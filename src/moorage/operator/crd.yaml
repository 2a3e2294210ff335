apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: installs.moorage.dev
spec:
  group: moorage.dev
  scope: Namespaced
  names: {kind: Install, listKind: InstallList, plural: installs, singular: install}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Version, type: string, jsonPath: .status.version}
        - {name: Commit, type: string, jsonPath: .status.commit}
        - {name: Suspended, type: boolean, jsonPath: .spec.suspend}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: A release, or a project of releases, that the moorage operator keeps conforming to its source.
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}
            status:
              # No types, so that whatever an older or a newer controller wrote can be stored.
              description: Conditions, the live commit, the releases, and under `statuses` an entry for each controller.
              x-kubernetes-preserve-unknown-fields: true
            spec:
              type: object
              required: [source]
              x-kubernetes-validations:
                - rule: >-
                    has(self.targetNamespace)
                    ? has(oldSelf.targetNamespace) && self.targetNamespace == oldSelf.targetNamespace
                    : !has(oldSelf.targetNamespace)
                  message: targetNamespace cannot change, as the release is recorded there; make a new Install
                - rule: "!has(self.project) || has(self.source.git) || has(self.source.oci) || has(self.source.configMapRef)"
                  message: a project needs a git, oci or configMapRef source
                - rule: "!has(self.project) || !(has(self.flow) || has(self.config))"
                  message: flow and config are for one release; in a project, set config in its file
              properties:
                source:
                  description: Where the definitions come from.
                  type: object
                  x-kubernetes-validations:
                    - rule: >-
                        [has(self.configMapRef), has(self.url), has(self.git), has(self.oci), has(self.chart)]
                        .exists_one(given, given)
                      message: give exactly one of configMapRef, url, git, oci and chart
                    - rule: "!has(self.sha256) || has(self.url)"
                      message: sha256 goes with url
                  properties:
                    configMapRef:
                      description: A ConfigMap beside the Install. Each key is a file.
                      type: object
                      required: [name]
                      properties:
                        name: &name {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'}
                    url:
                      description: A YAML or JSON file, or a chart's archive. The operator must allow it.
                      type: string
                      maxLength: 4096
                      pattern: '^https?://'
                    sha256:
                      description: The checksum that the file at url must have.
                      type: string
                      pattern: '^[0-9a-fA-F]{64}$'
                    git:
                      description: A repository. The operator must allow it.
                      type: object
                      required: [url]
                      properties:
                        url:
                          description: An http or https URL, ssh://user@host:port/path, or user@host:path.
                          type: string
                          maxLength: 4096
                          pattern: '^((https?|ssh)://|\w[\w.-]*@[^/]+:)'
                        ref: {type: string, maxLength: 255, description: "A branch, a tag or a full commit id. Default: HEAD."}
                        path: {type: string, maxLength: 1024, description: "A file or folder. Default: the root."}
                        secretRef: &login
                          description: A Secret beside the Install, with username and password, or for SSH identity and known_hosts.
                          type: object
                          required: [name]
                          properties:
                            name: *name
                    chart:
                      description: A chart in a repository or a registry. The operator must allow it.
                      type: object
                      required: [repo, name]
                      properties:
                        repo: {type: string, maxLength: 4096, pattern: '^(https?|oci)://'}
                        name: {type: string, maxLength: 253, pattern: '^\w[\w.-]*$'}
                        version: {type: string, maxLength: 255, description: "A version or a range. Default: the latest."}
                        plainHttp: {type: boolean, description: Reach the registry without TLS.}
                        secretRef: &registryLogin
                          <<: *login
                          description: A Secret beside the Install, with username and password, or an image pull Secret.
                    oci:
                      description: An artifact in a registry, as flux push artifact or oras makes. The operator must allow it.
                      type: object
                      required: [url]
                      properties:
                        url: {type: string, maxLength: 4096, pattern: '^oci://'}
                        ref: {type: string, maxLength: 255, description: "A tag, a digest or a range. Default: latest."}
                        path: {type: string, maxLength: 1024, description: "A file or folder. Default: the root."}
                        plainHttp: {type: boolean, description: Reach the registry without TLS.}
                        secretRef: *registryLogin
                project:
                  description: Run a project file of the source.
                  type: object
                  properties:
                    path: {type: string, maxLength: 1024, description: "From the source's path. Default: moorage.yaml."}
                    env: {type: string, maxLength: 253, description: One of its environments.}
                    context: {type: string, maxLength: 253, description: The value of the variable context.}
                    secretRef:
                      <<: *login
                      description: For the file's remote sources, an image pull Secret or one with identity and known_hosts.
                    pruneReleases:
                      description: "Delete the releases that have left the file. Default: false."
                      type: boolean
                    suspend:
                      description: The names of releases that are neither applied, repaired nor pruned.
                      type: array
                      maxItems: 1000
                      items: {type: string, maxLength: 317}
                targetNamespace:
                  description: "Holds the release, and objects that name none. Default: the Install's own."
                  type: string
                  maxLength: 63
                  pattern: &label '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                serviceAccountName:
                  <<: *name
                  description: "The account, in the Install's namespace, whose rights are used. Default: default."
                config:
                  description: ConfigMap name to key to value, set before the first write.
                  type: object
                  additionalProperties:
                    type: object
                    additionalProperties: {type: string}
                values:
                  description: Values for a Helm chart.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                valuesFrom:
                  description: Values from Secrets and ConfigMaps beside the Install. Later ones win, and values over all.
                  type: array
                  maxItems: 32
                  items:
                    type: object
                    x-kubernetes-validations:
                      - rule: has(self.secretRef) != has(self.configMapRef)
                        message: give exactly one of secretRef and configMapRef
                    properties:
                      secretRef: &keyed
                        type: object
                        required: [name]
                        properties:
                          name: *name
                          key: {type: string, maxLength: 253, description: "Default: values.yaml."}
                      configMapRef: *keyed
                      targetPath:
                        description: Take the key's text as this one value, such as auth.password or brokers[0].password.
                        type: string
                        maxLength: 253
                      optional: {type: boolean, description: Go on if the object or the key is missing.}
                decryption:
                  description: For files that SOPS encrypted.
                  type: object
                  required: [secretRef]
                  properties:
                    secretRef:
                      <<: *login
                      description: A Secret beside the Install, with an age key under age.key.
                notify:
                  description: Where to POST each change of state. The operator must allow the URL.
                  type: array
                  maxItems: 8
                  items:
                    type: object
                    x-kubernetes-validations:
                      - {rule: has(self.url) || has(self.secretRef), message: give url or secretRef}
                    properties:
                      url: {type: string, maxLength: 4096, pattern: '^https?://'}
                      secretRef:
                        <<: *login
                        description: A Secret beside the Install, with a bearer token under token, or the URL under url.
                      events:
                        description: "States, such as Rejected, or reasons, such as RolledBack. Default: all."
                        type: array
                        maxItems: 32
                        items: {type: string, maxLength: 63}
                      format:
                        description: "Default: that of a Slack, Discord or Google Chat URL, and otherwise json."
                        type: string
                        enum: [json, slack, teams, discord, googlechat]
                webhook:
                  description: Sync on a POST to /hooks/NAMESPACE/NAME, if the operator runs with --listen-hooks.
                  type: object
                  required: [secretRef]
                  properties:
                    secretRef:
                      <<: *login
                      description: A Secret beside the Install, with GitHub's secret or GitLab's secret token under token.
                platform: {type: string, maxLength: 63, description: "auto, none or a platform's name. Default: auto."}
                flow: {type: string, maxLength: 253, description: An exported flow to run in place of the whole graph.}
                interval:
                  description: "How often the source is read again, such as 30s. Default: 5m."
                  type: string
                  maxLength: 32
                  pattern: '^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$'
                  x-kubernetes-validations:
                    - {rule: "duration(self) >= duration('1s')", message: the interval must be at least 1s}
                prune: {type: boolean, description: "Delete what the source has dropped. Default: true."}
                pruneVolumes:
                  description: Let a prune, or the deletion of this Install, remove claims and volumes.
                  type: boolean
                adopt:
                  description: Take over objects that exist already, and releases that a project deploys.
                  type: boolean
                regenerate:
                  description: Secrets by name, each with any text. A new text makes new generated values, once.
                  type: object
                  additionalProperties: {type: string}
                onFailure: {type: string, enum: [continue, abort, rollback], description: "Default: continue."}
                stableFor:
                  description: "How long the workloads that changed must stay ready, such as 30s. Default: 0s."
                  type: string
                  maxLength: 32
                  pattern: '^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$'
                dependsOn:
                  description: Installs that must be Ready before this one's source is applied.
                  type: array
                  maxItems: 32
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: *name
                      namespace: {type: string, maxLength: 63, pattern: *label}
                suspend: {type: boolean, description: Leave the release as it is until this is unset.}
