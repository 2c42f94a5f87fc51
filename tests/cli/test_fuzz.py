"""Whatever is done to a file, a command answers with a result or a message. `$CAPYARD_TEST_FUZZ` sets the rounds."""

import copy
import gzip
import json
import os
import random
from functools import reduce
from operator import getitem

import pytest

from capyard.kube import yaml
from tests.support import backups, generated, old_cluster
from tests.support.admissible import KINDS

ROUNDS = int(os.environ.get("CAPYARD_TEST_FUZZ", "25"))
_ODD = (None, "", "x", "\0", "a/b/c", "0000-01-01T00:00:00Z", 0, -1, 1.5, 1 << 70, True, [], [None], [[]], [{}], {})
_SYNTAX = (*'${}:=-/#%^,\\"[]&*!|>\n\t\0', "${A", "${A:", "${A/", "$$", "---\n", "<<: ", "!!binary ", "9" * 5000)


def with_odd_values(objects, rng):
    objects = copy.deepcopy(objects)
    for _ in range(rng.randint(1, 3)):
        obj = rng.choice(objects)
        path = rng.choice([path for path in generated.leaves(obj) if "managedFields" not in path])
        *parents, last = path[: rng.randint(1, len(path))] if rng.random() < 0.5 else path
        holder = reduce(getitem, parents, obj)
        if rng.random() < 0.2:
            del holder[last]
        else:
            holder[last] = copy.deepcopy(rng.choice(_ODD))
    return objects


def with_odd_bytes(data, rng, reach=None):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(reach or len(data))
        data[at : at + rng.choice((0, 1, 8))] = rng.choice((rng.randbytes(1), rng.choice(_SYNTAX).encode(), b""))
    return bytes(data)


def damaged_archive(rng):
    plain = gzip.decompress(backups.tarball(backups.velero_files(backups.grown())))
    return gzip.compress(with_odd_bytes(plain, rng, rng.choice((1536, None))), 1)


def odd_dump(rng):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": with_odd_values(backups.grown(), rng)}).encode()


def odd_manifests(rng):
    objects = list(generated.objects(rng.choice(list(KINDS)), "v1beta1", 2, rng.random()))
    for obj in objects:
        obj["apiVersion"] = obj["apiVersion"].replace("v1beta1", rng.choice(("v1beta1", "v1alpha4", "v1alpha3")))
    return yaml.dump_all(with_odd_values(objects, rng)).encode()


def damaged_manifests(rng):
    return with_odd_bytes(old_cluster.TEXT.encode(), rng)


def damaged_template(rng):
    values = 'a: "${CLUSTER_NAME:1:2} ${A:=${B:-b}} ${CLUSTER_NAME//c/d} ${#CLUSTER_NAME} ${CLUSTER_NAME%%c*}"'
    return with_odd_bytes(f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: n}}\ndata:\n  {values}\n".encode(), rng)


@pytest.mark.parametrize(
    ("make", "command"),
    [
        (damaged_archive, "doctor --from"),
        (odd_dump, "doctor --from"),
        pytest.param(odd_dump, "plan --from", marks=pytest.mark.e2e),
        (odd_manifests, "convert -f"),
        (damaged_manifests, "convert -f"),
        (damaged_template, "generate cluster c --from"),
    ],
)
def test_no_file_ends_in_a_traceback(capyard, tmp_path, make, command):
    crashes, refusals = {}, 0
    for seed in range(ROUNDS):
        (file := tmp_path / "input").write_bytes(make(random.Random(seed)))
        try:
            result = capyard(*command.split(), file)
        except Exception as error:
            crashes.setdefault(repr(error)[:150], seed)
        else:
            assert result.status in (0, 3) or (result.status == 2 and "input" in result.err), (seed, result)
            refusals += result.status == 2
    assert crashes == {}
    assert 0 < refusals < ROUNDS, "the damage is too slight or too heavy to show anything"
