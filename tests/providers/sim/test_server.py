"""A simulated cluster's API, through capyard's own client."""

import asyncio
import json
import socket
import ssl
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from capyard.fakeapi import kinds
from capyard.kube import etcd_api, pki
from capyard.kube.api import ApiError, Conflict, Expired, KubeError, NotFound, Query, Unreachable
from capyard.kube.client import Client
from capyard.kube.etcd import EtcdError, Gateway, MemberList, tunnelled
from capyard.kube.etcd_api import AlarmAction, AlarmType
from capyard.kube.grpc_status import GrpcError
from capyard.kube.objects import Key, Kind
from tests.support.sim import authority

MAPS = "/api/v1/namespaces/default/configmaps"


def config_map(name, **metadata):
    return {"metadata": {"name": name, "namespace": "default", **metadata}}


def client_of(ca):
    return pki.issue(authority(ca), "client", usages=["client"], algorithm="ECDSA-P256")


async def etcd(cluster, node, path, body=None, client_ca="etcd/ca"):
    tls = pki.client_context(authority("etcd/ca").cert, client_of(client_ca))
    data = json.dumps(body or {})
    async with cluster.api.tunnel(Key("kube-system", f"etcd-{node}"), 2379) as sock:
        reader, writer = await asyncio.open_connection(sock=sock, ssl=tls, server_hostname="localhost")
        writer.write(f"POST /v3/{path} HTTP/1.0\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode())
        try:
            answer = await reader.read()
        finally:
            writer.close()
    if not answer:
        raise ConnectionResetError
    return json.loads(answer.partition(b"\r\n\r\n")[2])


async def member_ids(cluster):
    return {each["name"]: each["ID"] for each in (await etcd(cluster, "cp2", "cluster/member/list"))["members"]}


async def test_before_init_the_port_refuses_connections_but_is_kept(start):
    running = await start()
    await running.ensure()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", running.port)
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", running.port))


async def test_objects_need_a_certificate_from_the_clusters_ca(cluster):
    async with Client(replace(cluster.config(), identity=None)) as anonymous:
        assert await anonymous.request("GET", "/readyz") == b"ok"
        with pytest.raises(ApiError, match="system:anonymous"):
            await anonymous.request("GET", "/api/v1/secrets")
    async with Client(replace(cluster.config(), identity=client_of("another"))) as outsider:
        with pytest.raises(Unreachable):
            await outsider.request("GET", "/api/v1/secrets")


async def test_a_list_is_selected_and_paged(cluster):
    pods = await cluster.api.list(Query(kinds.POD, "kube-system", "tier=control-plane", "spec.nodeName=cp1"))
    assert len(pods.items) == 4
    first = json.loads(await cluster.api.request("GET", "/api/v1/nodes?limit=3"))
    rest = json.loads(
        await cluster.api.request("GET", f"/api/v1/nodes?limit=3&continue={first['metadata']['continue']}")
    )
    assert [node["metadata"]["name"] for node in first["items"] + rest["items"]] == ["cp0", "cp1", "cp2", "w0", "w1"]
    assert "continue" not in rest["metadata"]


async def test_the_kinds_that_the_autoscaler_and_providers_watch_are_served(cluster):
    lists = {
        "api/v1/replicationcontrollers": "ReplicationControllerList",
        "apis/certificates.k8s.io/v1/certificatesigningrequests": "CertificateSigningRequestList",
        "apis/resource.k8s.io/v1/deviceclasses": "DeviceClassList",
        "apis/storage.k8s.io/v1/csistoragecapacities": "CSIStorageCapacityList",
    }
    assert {path: json.loads(await cluster.api.request("GET", f"/{path}"))["kind"] for path in lists} == lists


async def test_a_watch_sees_objects_enter_and_leave_its_selection(cluster):
    query, key = Query(kinds.NODE, labels="a=b"), Key("", "w0")
    version = (await cluster.api.list(query)).resource_version
    await cluster.api.patch(kinds.NODE, key, {"metadata": {"labels": {"a": "b"}}})
    events = cluster.api.watch(query, version)
    assert (await anext(events)).type == "ADDED"
    await cluster.site.stop("w0")
    assert b"NodeStatusUnknown" in (await anext(events)).object
    await cluster.api.patch(kinds.NODE, key, {"metadata": {"labels": {"a": None}}})
    assert (await anext(events)).type == "DELETED"
    await events.aclose()


async def test_a_watch_ends_with_a_bookmark_and_cannot_start_from_a_forgotten_version(cluster):
    lines = await cluster.api.request("GET", "/api/v1/nodes?watch=1&allowWatchBookmarks=true&timeoutSeconds=1")
    assert [json.loads(line)["type"] for line in lines.splitlines()] == ["ADDED"] * 5 + ["BOOKMARK"]
    await cluster.api.patch(kinds.DEPLOYMENT, Key("kube-system", "coredns"), {"spec": {"replicas": 200}})
    with pytest.raises(Expired):
        await anext(cluster.api.watch(Query(kinds.NODE), "1"))


async def test_writes_keep_to_preconditions_and_finalizers(cluster):
    api, key = cluster.api, Key("default", "c")
    created = await api.create(kinds.CONFIG_MAP, config_map("c", finalizers=["a/b"]))
    assert await api.patch(kinds.CONFIG_MAP, key, {"metadata": {"name": "c"}}) == created
    for stale in (
        api.create(kinds.CONFIG_MAP, config_map("c")),
        api.patch(kinds.CONFIG_MAP, key, {"metadata": {"resourceVersion": "1"}}),
        api.delete(kinds.CONFIG_MAP, key, uid="another"),
    ):
        with pytest.raises(Conflict):
            await stale
    assert b"deletionTimestamp" in await api.delete(kinds.CONFIG_MAP, key)
    await api.patch(kinds.CONFIG_MAP, key, [{"op": "remove", "path": "/metadata/finalizers/0"}], how="json")
    with pytest.raises(NotFound):
        await api.get(kinds.CONFIG_MAP, key)


async def test_status_is_written_through_its_subresource_alone_and_then_stays(cluster):
    patch = {"status": {"conditions": [{"type": "Broken", "status": "True"}]}}
    assert b"Broken" not in await cluster.api.patch(kinds.NODE, Key("", "w0"), patch, how="strategic")
    await cluster.api.patch(kinds.NODE, Key("", "w0"), patch, how="strategic", subresource="status")
    conditions = (await cluster.read(kinds.NODE, "w0"))["status"]["conditions"]
    assert [each["type"] for each in conditions[-2:]] == ["Ready", "Broken"]


async def test_a_custom_kind_is_served_while_its_crd_exists(cluster):
    widget = Kind("example.com", "v1", "Widget", "widgets", namespaced=False)
    spec = {"group": "example.com", "scope": "Cluster", "versions": [{"name": "v1", "served": True}]}
    spec["names"] = {"kind": "Widget", "plural": "widgets"}
    for _ in range(2):
        with pytest.raises(NotFound):
            await cluster.api.discover("example.com/v1", "Widget")
        await cluster.api.create(kinds.CRD, {"metadata": {"name": "widgets.example.com"}, "spec": spec})
        assert await cluster.api.discover("example.com/v1", "Widget") == widget
        await cluster.api.create(widget, {"metadata": {"name": "w"}})
        await cluster.api.delete(kinds.CRD, Key("", "widgets.example.com"))


@pytest.mark.parametrize(
    ("method", "path", "body", "code"),
    [
        ("POST", MAPS, {"metadata": {"name": "Not A Name"}}, 422),
        ("POST", MAPS, {"metadata": {"name": "c"}, "data": {"a": 1}}, 400),
        ("POST", MAPS, None, 400),
        ("POST", "/api/v1/namespaces/absent/configmaps", {"metadata": {"name": "c"}}, 404),
        ("POST", "/api/v1/namespaces/default/pods", {"metadata": {"name": "p"}, "spec": {}}, 400),
        ("PATCH", "/api/v1/nodes/w0", {"spec": {"providerID": "other"}}, 422),
        ("PATCH", "/api/v1/nodes/w0", {"spec": {"taints": [{}]}}, 400),
        ("PATCH", "/api/v1/nodes", {}, 405),
        ("DELETE", "/api/v1/namespaces/kube-system", None, 403),
        ("GET", "/api/v1/nodes?labelSelector=a%20b", None, 400),
        ("GET", "/api/v1/nodes?resourceVersion=1&resourceVersionMatch=Exact", None, 410),
        ("GET", "/api/v1/nodes?resourceVersion=99999&resourceVersionMatch=NotOlderThan", None, 504),
        ("GET", "/api/v1/namespaces/default/nodes", None, 404),
    ],
)
async def test_a_bad_request_gets_a_status(cluster, method, path, body, code):
    with pytest.raises(ApiError) as refusal:
        await cluster.api.request(method, path, body)
    assert refusal.value.code == code


async def test_a_dry_run_stores_nothing(cluster):
    await cluster.api.request("POST", f"{MAPS}?dryRun=All", config_map("c"))
    assert (await cluster.api.list(Query(kinds.CONFIG_MAP, "default"))).items == []


async def test_a_disconnected_site_drops_its_clients_and_comes_back_unchanged(cluster):
    before = await cluster.api.list(Query(kinds.NODE))
    await cluster.site.disconnect()
    with pytest.raises(Unreachable):
        await cluster.api.request("GET", "/readyz")
    await cluster.site.reconnect()
    assert await cluster.api.list(Query(kinds.NODE)) == before


async def test_the_api_outlives_one_control_plane_host_but_not_two(cluster):
    await cluster.site.destroy("cp2")
    assert await cluster.api.get(kinds.NODE, Key("", "cp2"))
    await cluster.site.stop("cp1")
    with pytest.raises(Unreachable):
        await cluster.api.request("GET", "/readyz")
    assert cluster.site.hosts_with("quorum-lost") == ["cp1"]


async def test_leadership_moves_and_a_member_leaves_through_the_json_gateway(cluster):
    ids = await member_ids(cluster)
    move = ("maintenance/transfer-leadership", {"targetID": ids["cp1"]})
    assert (await etcd(cluster, "cp2", *move))["message"] == "etcdserver: not leader"
    await etcd(cluster, "cp0", *move)
    status = await etcd(cluster, "cp2", "maintenance/status")
    assert (status["leader"], status["header"]["member_id"]) == (ids["cp1"], ids["cp2"])
    assert len((await etcd(cluster, "cp1", "cluster/member/remove", {"ID": ids["cp0"]}))["members"]) == 2
    assert (await etcd(cluster, "cp1", "cluster/member/remove", {"ID": ids["cp0"]}))["code"] == 5
    with pytest.raises(Unreachable, match="connection refused"):
        await etcd(cluster, "cp0", "maintenance/status")
    assert cluster.site.hosts_with("member-removed") == ["cp0"]


async def test_leadership_moves_and_a_member_leaves_over_grpc(cluster):
    connect, nodes = tunnelled(cluster.api, authority("etcd/ca")), ["cp0", "cp1", "cp2"]
    gateway = Gateway(connect)
    first, second, third = (await gateway.read_members(nodes)).members
    assert {each.node: str(each.id) for each in (first, second, third)} == await member_ids(cluster)
    with pytest.raises(EtcdError, match="etcdserver: not leader"):
        await gateway.move_leader(third, second)
    await gateway.move_leader(first, second)
    await gateway.remove(first, through=second)
    async with connect("cp1") as call:
        await call(etcd_api.ALARM, etcd_api.AlarmRequest(AlarmAction.ACTIVATE, third.id, AlarmType.CORRUPT))
        with pytest.raises(GrpcError, match="only membership"):
            await call(etcd_api.STATUS._replace(path="/etcdserverpb.KV/Range"), etcd_api.Empty())
    assert await gateway.read_members(nodes) == MemberList((second, replace(third, alarms=("CORRUPT",))), second.id)


async def test_alarms_are_absent_until_one_is_raised(cluster):
    assert await etcd(cluster, "cp0", "maintenance/alarm", {"action": "GET"}) == {}
    alarm = {"memberID": (await member_ids(cluster))["cp1"], "alarm": "NOSPACE"}
    await etcd(cluster, "cp0", "maintenance/alarm", {"action": "ACTIVATE"} | alarm)
    assert (await etcd(cluster, "cp2", "maintenance/alarm"))["alarms"] == [alarm]


async def test_etcd_refuses_a_client_of_another_ca_and_is_out_of_reach_on_a_stopped_host(cluster):
    with pytest.raises((ssl.SSLError, ConnectionError)):
        await etcd(cluster, "cp0", "maintenance/status", client_ca="ca")
    await cluster.site.stop("cp0")
    with pytest.raises(KubeError, match="500"):
        await etcd(cluster, "cp0", "maintenance/status")


async def test_each_api_server_shows_its_own_certificate(cluster):
    async with cluster.api.tunnel(Key("kube-system", "kube-apiserver-cp1"), 6443) as sock:
        tls = pki.client_context(authority("ca").cert)
        _, writer = await asyncio.open_connection(sock=sock, ssl=tls, server_hostname="kubernetes.default")
        certificate = writer.get_extra_info("peercert")
        writer.close()
    assert {"cp1", "api.example", "127.0.0.1"} <= {name for _, name in certificate["subjectAltName"]}
    expiry = datetime.fromtimestamp(ssl.cert_time_to_seconds(certificate["notAfter"]), UTC)
    assert (expiry - datetime.now(UTC)).days == 364
