"""As much of Hetzner Cloud's API as its provider needs for servers behind a load balancer."""

import itertools
import json
import threading

TOKEN = "mock" * 16
_DONE = {"id": 1, "status": "success", "progress": 100}
_CATALOG = {
    "ssh_keys": [{"id": 1, "name": "key"}],
    "server_types": [{"id": 1, "name": "cpx32", "cores": 4, "memory": 8, "architecture": "x86"}],
    "images": [{"id": 1, "name": "ubuntu-24.04", "status": "available", "architecture": "x86", "rapid_deploy": True}],
}


class Hetzner:
    """`made` has what the provider has created and not deleted, by kind and ID."""

    def __init__(self, hosts):
        self.made = {"servers": {}, "load_balancers": {}, "placement_groups": {}, "networks": {}}
        self._hosts, self._ids, self._lock = hosts, itertools.count(2), threading.Lock()

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return _error(401, "unauthorized")
        with self._lock:
            return self._answer(request.method, request.path[1:], request.query, json.loads(request.body or "{}"))

    def _answer(self, method, path, query, body):
        match method, path:
            case "GET", [kind]:
                found = _CATALOG.get(kind) or self.made[kind].values()
                return 200, {kind: [each for each in found if _matches(each, query)]}
            case "POST", [kind]:
                if any(each["name"] == body["name"] for each in self.made[kind].values()):
                    return _error(409, "uniqueness_error")
                return 201, {kind[:-1]: self._create(kind, body), "action": _DONE}
            case _, [kind, number, *_] if int(number) not in self.made[kind]:
                return _error(404, "not_found")
            case "GET", [kind, number]:
                return 200, {kind[:-1]: self.made[kind][int(number)]}
            case "DELETE", [kind, number]:
                gone = self.made[kind].pop(int(number))
                if kind == "servers":
                    self._hosts.destroy(_cluster_of(gone), gone["name"])
                return 200, {"action": _DONE}
            case "POST", [kind, number, "actions", action]:
                self._act(self.made[kind][int(number)], action, body)
                return 201, {"action": _DONE}
        return _error(400, "invalid_input")

    def _create(self, kind, body):
        number = next(self._ids)
        address = f"127.0.1.{number}"
        made = {"id": number, "name": body["name"], "labels": body["labels"], "public_net": {"ipv4": {"ip": address}}}
        if kind == "servers":
            made["status"] = "running"
            self._hosts.create(_cluster_of(made), made["name"], f"hcloud://{number}", body["user_data"].encode())
        elif kind == "load_balancers":
            made |= {"load_balancer_type": {"name": body["load_balancer_type"]}, "algorithm": body["algorithm"]}
            made |= {"targets": [], "services": []}
            for service in body.get("services", ()):
                self._act(made, "add_service", service)
        else:
            made |= {"type": body["type"], "servers": []}
        self.made[kind][number] = made
        return made

    def _act(self, obj, action, body):
        match action:
            case "add_service":
                obj["services"].append(body)
                self._hosts.add_site(_cluster_of(obj), obj["public_net"]["ipv4"]["ip"], body["listen_port"])
            case "add_target":
                obj["targets"].append(body)
            case "remove_target":
                obj["targets"] = [each for each in obj["targets"] if each["server"] != body["server"]]
            case "shutdown":
                obj["status"] = "off"
            case _:
                raise AssertionError(f"nobody has asked for {action} on {obj['name']}")


def _cluster_of(obj):
    return next(key.removeprefix("caph-cluster-") for key in obj["labels"] if key.startswith("caph-cluster-"))


def _matches(obj, query):
    wanted = dict(term.split("==") for term in query.get("label_selector", "").split(",") if term)
    return query.get("name", obj["name"]) == obj["name"] and wanted.items() <= obj.get("labels", {}).items()


def _error(status, code):
    return status, {"error": {"code": code, "message": code}}
