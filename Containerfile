# The operator's image: podman build -t IMAGE .
# The base is Debian 12 or later, or an image made from it. See docs/operator.md.
ARG BASE=debian:bookworm-slim

FROM $BASE AS runtime
USER root
# ssh refuses a user who is not in /etc/passwd, so a pod with its own runAsUser needs nss_wrapper.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libnss-wrapper openssh-client python3 tini \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && groupadd --gid 65532 moorage \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /tmp --shell /usr/sbin/nologin moorage

FROM runtime AS build
# From conda-forge, which keeps old versions. Debian drops one when it is updated.
ARG GIT=2.56.0 HELM=4.2.0 KUSTOMIZE=5.8.1 SOPS=3.13.1
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
WORKDIR /source
COPY . .
# The sandbox's fetcher installs the tools, from an environment that stays behind.
RUN export PIP_CONSTRAINT=/source/requirements-dev.txt PIP_NO_CACHE_DIR=1 \
    && /usr/bin/python3 -m venv /fetcher && /fetcher/bin/pip install ".[sandbox]" \
    && XDG_CACHE_HOME=/opt /fetcher/bin/python -c \
        "import sys; from moorage.sandbox.programs import fetch; fetch('tools', *sys.argv[1:])" \
        "git==$GIT" "kubernetes-helm==$HELM" "kustomize==$KUSTOMIZE" "go-sops==$SOPS" \
    && rm -r /opt/moorage/downloads \
    && ln -sf /etc/ssl/certs/ca-certificates.crt /opt/moorage/tools/ssl/cacert.pem \
    && /usr/bin/python3 -m venv --without-pip /opt/moorage \
    && /fetcher/bin/pip --python /opt/moorage/bin/python install ".[cel,jsonnet,operator]" \
    && ln -s /opt/moorage/tools/bin/git /opt/moorage/tools/bin/helm /opt/moorage/tools/bin/kustomize \
        /opt/moorage/tools/bin/sops /opt/moorage/bin/

FROM runtime
COPY --from=build /opt/moorage /opt/moorage
# /tmp is all that it writes to.
ENV PATH=/opt/moorage/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp
USER 65532:65532
# tini reaps the helpers of a git or a renderer that was killed.
ENTRYPOINT ["tini", "--", "moorage"]
