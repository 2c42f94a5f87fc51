"""etcd's JSON gateway, as far as membership goes. Numbers are decimal strings, and zero values are left out."""

from typing import Annotated, Literal

import msgspec

from capyard.kube.objects import Json
from capyard.providers.sim.model.cluster import Cluster
from capyard.providers.sim.model.etcd import Alarm, EtcdError, Member

_HTTP_CODES = {2: 500, 5: 404, 14: 503}
_Id = int | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,20}$")]


class _Request(msgspec.Struct, rename={"id": "ID", "target": "targetID", "member": "memberID"}):
    id: _Id = 0
    target: _Id = 0
    member: _Id = 0
    action: Literal["GET", "ACTIVATE", "DEACTIVATE", 0] = "GET"
    alarm: Literal["NONE", "NOSPACE", "CORRUPT", 0] = "NONE"


def answer(cluster: Cluster, host: str, path: str, body: bytes) -> tuple[int, Json]:
    """The HTTP status and the body with which the member on a host, named by its provider ID, answers a call."""
    try:
        asked = msgspec.json.decode(body or b"{}", type=_Request)
        if not (cluster.facts.etcd and (me := cluster.facts.etcd.member_on(host))):
            raise EtcdError(14, "server stopped")
        return 200, {name: value for name, value in CALLS[path](cluster, me, asked).items() if value}
    except (EtcdError, msgspec.DecodeError) as error:
        code = error.code if isinstance(error, EtcdError) else 3
        return _HTTP_CODES.get(code, 400), {"error": str(error), "code": code, "message": str(error)}


def _header(cluster: Cluster, me: Member) -> Json:
    return {"cluster_id": str(cluster.etcd.id), "member_id": str(me.id), "raft_term": str(cluster.etcd.term)}


def _list(cluster: Cluster, me: Member, asked: _Request) -> Json:
    members = [
        {
            "ID": str(member.id),
            "name": member.name,
            "peerURLs": [f"https://{member.address}:2380"],
            "clientURLs": [f"https://{member.address}:2379"],
        }
        for member in sorted(cluster.etcd.members, key=lambda member: member.id)
    ]
    return {"header": _header(cluster, me), "members": members}


def _remove(cluster: Cluster, me: Member, asked: _Request) -> Json:
    cluster.remove_member(int(asked.id))
    return _list(cluster, me, asked)


def _status(cluster: Cluster, me: Member, asked: _Request) -> Json:
    etcd, index = cluster.etcd, str(cluster.store.version)
    return {
        "header": _header(cluster, me),
        "version": "3.6.4",
        "leader": etcd.leader and str(etcd.leader),
        "raftIndex": index,
        "raftAppliedIndex": index,
        "raftTerm": str(etcd.term),
        "errors": [f"memberID:{each.member} alarm:{each.alarm} " for each in etcd.alarms],
    }


def _alarm(cluster: Cluster, me: Member, asked: _Request) -> Json:
    alarms = cluster.etcd.alarms
    if asked.action in ("ACTIVATE", "DEACTIVATE") and asked.alarm in ("NOSPACE", "CORRUPT"):
        alarms = (Alarm(member=int(asked.member), alarm=asked.alarm),)
        cluster.set_alarm(alarms[0], active=asked.action == "ACTIVATE")
    return {"alarms": [{"memberID": str(each.member), "alarm": each.alarm} for each in alarms]}


def _transfer(cluster: Cluster, me: Member, asked: _Request) -> Json:
    cluster.move_leader(int(asked.target), me)
    return {}


CALLS = {
    "/v3/cluster/member/list": _list,
    "/v3/cluster/member/remove": _remove,
    "/v3/maintenance/status": _status,
    "/v3/maintenance/alarm": _alarm,
    "/v3/maintenance/transfer-leadership": _transfer,
}
