import json

import msgspec
import pytest

from capyard.api.controlplane import KubeadmControlPlane
from capyard.kube import decoding
from tests.support import manifests

GOOD = "2024-01-01T00:00:00Z"


def control_plane(time, **spec):
    conditions = [
        {"type": name, "status": "True", "reason": "R", "message": "", "lastTransitionTime": at}
        for name, at in zip("AB", (GOOD, time), strict=True)
    ]
    status = {"replicas": 3, "conditions": conditions, "lastRemediation": {"machine": "m", "time": time}}
    return json.dumps(manifests.control_plane(rollout={"after": time}, **spec) | {"status": status}).encode()


@pytest.mark.parametrize("time", ["0000-01-01T00:00:00Z", "2024-01-01T00:00:00+99:99", "2024-01-01T00:00:00,5Z"])
def test_a_time_that_only_the_api_server_accepts_is_unset_and_the_rest_is_kept(time):
    read = decoding.stored(control_plane(time, replicas=3), KubeadmControlPlane)
    assert (read.spec.replicas, read.spec.rollout.after, read.status.replicas) == (3, None, 3)
    assert [bool(each.last_transition_time) for each in read.status.conditions] == [True, False]
    assert read.status.last_remediation is None


@pytest.mark.parametrize("time", [GOOD, "0000-01-01T00:00:00Z"])
def test_no_other_fault_is_passed_over(time):
    with pytest.raises(msgspec.ValidationError, match=r"\$\.spec\.replicas"):
        decoding.stored(control_plane(time, replicas="three"), KubeadmControlPlane)
