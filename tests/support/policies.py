"""RolloutPolicies for tests."""

from tests.support import manifests as m

CANARY_FIRST = [{"name": "canary", "selector": {"matchLabels": {"stage": "canary"}}}]
FOR_YEARS = [{"start": "2020-01-01T00:00:00Z", "end": "2090-01-01T00:00:00Z"}]


def policy(name="fleet", **spec):
    return m.manifest("capyard.dev/v1alpha1", "RolloutPolicy", name, {"clusterSelector": {}} | spec)
