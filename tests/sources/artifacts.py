"""OCI artifacts in the layouts of `flux push artifact` and `oras push`."""

import io
import json
import tarfile

from moorage.sources.fetch.remote import digest_of

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def archive(files, links=None, hard_links=None):
    """A layer as Flux makes it."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
        for kind, targets in (tarfile.SYMTYPE, links), (tarfile.LNKTYPE, hard_links):
            for name, target in (targets or {}).items():
                member = tarfile.TarInfo(name)
                member.type, member.linkname = kind, target
                tar.addfile(member)
    return packed.getvalue(), {"mediaType": "application/vnd.cncf.flux.content.v1.tar+gzip"}


def oras_file(title, data):
    annotations = {"org.opencontainers.image.title": title}
    return data, {"mediaType": "application/vnd.oci.image.layer.v1.tar", "annotations": annotations}


def oras_folder(title, *content):
    annotations = {"org.opencontainers.image.title": title, "io.deis.oras.content.unpack": "true"}
    return archive(*content)[0], {
        "mediaType": "application/vnd.oci.image.layer.v1.tar+gzip",
        "annotations": annotations,
    }


def artifact(tag, *layers):
    """The artifact's content by its paths below /v2/NAME/, with the tag's manifest last."""
    parts = [(b"{}", {"mediaType": "application/vnd.oci.empty.v1+json"}), *layers]
    config, *listed = [fields | {"digest": digest_of(data), "size": len(data)} for data, fields in parts]
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": listed}).encode()
    blobs = {f"blobs/{digest_of(data)}": data for data, _ in parts}
    return blobs | {f"manifests/{digest_of(manifest)}": manifest, f"manifests/{tag}": manifest}
