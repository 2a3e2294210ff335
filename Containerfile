# The operator's image: podman build -t IMAGE .
# It has git. For charts and kustomizations, add helm and kustomize in an image built from it (docs/operator.md).
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE* ./
COPY src src
RUN python -m venv /opt/moorage && /opt/moorage/bin/pip install --no-cache-dir ".[cel,jsonnet,operator]"

FROM python:3.12-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH HOME=/tmp
USER 65532:65532
# tini reaps the helpers of a git or a renderer that was killed.
ENTRYPOINT ["tini", "--", "moorage"]
