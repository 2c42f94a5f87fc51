import random
from datetime import UTC, datetime, timedelta

import msgspec

from capyard.kube.core import ConfigMap, Namespace
from capyard.kube.objects import Key, ObjectMeta, Resource
from capyard.query.fleet import backups
from capyard.simulator.world import World
from tests.support.operator import tell

START = datetime(2030, 1, 1, tzinfo=UTC)


def cluster(namespace, name):
    return Resource(metadata=ObjectMeta(namespace=namespace, name=name, uid=f"{namespace}-{name}"))


def test_after_any_backups_each_cluster_has_the_time_of_the_last_that_held_it():
    async def story():
        rng, api, expected = random.Random(1), World(random.Random(0)).api(), {}
        for name in ("capyard-system", "a", "ab"):
            await api.create(Namespace.KIND, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        fleet = [cluster(namespace, name) for namespace in ("a", "ab") for name in ("x", "xy")]
        for hour in range(40):
            one = rng.choice(fleet)
            scope = rng.choice([one.key, one.key, Key(one.namespace, ""), Key("", "")])
            held = [each for each in fleet if scope.namespace in ("", each.namespace) and scope.name in ("", each.name)]
            await backups.record(api, scope, [each.metadata.uid for each in held], START + timedelta(hours=hour))
            expected |= {each.key: START + timedelta(hours=hour) for each in held}
            found = await backups.read(api, "")
            assert [found.last(each) for each in fleet] == [expected.get(each.key) for each in fleet]
        assert found.last(cluster("a", "made-since")) is None

    tell(story)


def test_a_tenants_record_speaks_for_no_other_namespace_and_odd_entries_are_passed_over():
    def entry(format_, year):
        return msgspec.json.encode({"format": format_, "taken": f"{year}-01-01T00:00:00Z", "clusters": ["a-x", "b-x"]})

    data = {"good": entry(1, 2030).decode(), "newer": entry(2, 2031).decode(), "damaged": "{"}
    found = backups.Backups.of([ConfigMap(metadata=ObjectMeta(namespace="a"), data=data)])
    assert (found.last(cluster("a", "x")), found.last(cluster("b", "x"))) == (START, None)
