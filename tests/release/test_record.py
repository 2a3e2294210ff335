"""The stored form, without a cluster."""

import random
from contextlib import suppress

import msgspec
import pytest

from moorage import ClusterError, InputError
from moorage.release.applyset import applyset_id, check_names
from moorage.release.record import FORMAT, Blob, Content, DamagedRecordError, Index, Member, decode_index


def inventory(dice, size):
    return [
        Member("", "ConfigMap", "n", f"c{i}", "v1", *(dice.randbytes(16).hex() for _ in "abc")) for i in range(size)
    ]


@pytest.mark.parametrize(("size", "chunks"), [(0, 0), (100, 0), (30_000, 3)])
def test_an_inventory_of_any_size_reads_back(size, chunks):
    members = inventory(random.Random(size), size)
    blob, parts = Blob.pack(members, inline=True)
    assert len(parts) == chunks
    assert blob.unpack(parts, list[Member]) == members


def test_any_damage_to_a_chunk_is_noticed():
    dice = random.Random(0)
    blob, (chunk,) = Blob.pack(inventory(dice, 20))
    for _ in range(200):
        damaged = bytearray(chunk)
        damaged[dice.randrange(len(damaged))] ^= dice.randint(1, 255)
        with pytest.raises(DamagedRecordError):
            blob.unpack([bytes(damaged)], list[Member])


def test_a_mangled_index_is_read_or_refused_clearly():
    dice = random.Random(0)
    blob, _ = Blob.pack(inventory(dice, 2), inline=True)
    text = msgspec.json.encode(Index(FORMAT, (), {"d": Blob("0" * 64, 1)}, blob, (), ()))
    read = 0
    for _ in range(3000):
        start = dice.randrange(len(text))
        insert = dice.choice([b"", b"null", b"[" * 5000, b"9" * 30, b'"', b"-1", b"{}", dice.randbytes(2)])
        with suppress(ClusterError):
            index = decode_index(text[:start] + insert + text[start + dice.randint(0, 4) :])
            assert index.inventory.unpack([], list[Member]) == blob.unpack([], list[Member])
            read += 1
    assert 0 < read < 3000


def test_the_applyset_id_is_the_one_that_kubectl_computes():
    # printf moorage.shop.default.Secret. | openssl dgst -sha256 -binary | basenc --base64url
    assert applyset_id("shop", "default") == "applyset-s9qAcPbPRhW3ez2Ro854z7PFl9Ph0KPtSJYWAxh5Xy8-v1"


@pytest.mark.parametrize("name", ["", "Shop", "a/b", "-a", "a" * 64, "a,b=c", "a\n"])
def test_a_release_name_must_fit_a_label(name):
    with pytest.raises(InputError, match="cannot name a release"):
        check_names(name, "default")


def test_a_fingerprint_that_lists_parsed_crds_still_opens():
    fingerprint = {"inputs": "a", "crds": {"digest": ["widgets.example.com", 0, 40]}}
    blob, chunks = Blob.pack({"objects": [], "settings": {}, "fingerprint": fingerprint})
    assert blob.unpack(chunks, Content).fingerprint.inputs == "a"
