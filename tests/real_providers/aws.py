"""moto, with a Sim host for each of its instances. All belong to the cluster `aws`."""

import base64
import gzip
import http.client
import subprocess
import threading
from contextlib import closing, contextmanager
from urllib.parse import parse_qs, urlencode
from xml.etree import ElementTree

from tests.support.kube import wait_until

REGION, API_PORT = "us-east-1", 7443
_MOTO_PORT = 5000


@contextmanager
def running(program, hosts):
    command = [program, "--host", "127.0.0.1", "--port", str(_MOTO_PORT)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as moto:
        try:
            yield Aws(hosts)
        finally:
            moto.terminate()


class Aws:
    def __init__(self, hosts):
        self.instances = set()
        self._hosts, self._lock = hosts, threading.Lock()
        hosts.add_site("aws", "127.0.0.1", API_PORT)

    def answer(self, request):
        """Passes a provider's request on to moto."""
        body = request.body.replace(b"&MaxVersion=%24Latest", b"")  # moto takes only a number there.
        answer = _post(body, dict(request.headers) | {"Content-Length": len(body)})
        self._follow(parse_qs(request.body.decode()).get("Action", [""])[0])
        return answer

    def ask(self, service, action, **parameters):
        headers = {
            "Authorization": f"AWS4-HMAC-SHA256 Credential=mock/20300101/{REGION}/{service}/aws4_request",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        status, text = wait_until(lambda: _post(urlencode({"Action": action, **parameters}), headers))
        assert status == 200, text
        self._follow(action)
        return ElementTree.fromstring(text)

    def _follow(self, action):
        """Makes the hosts match the instances, if the action can have changed those."""
        if action.startswith("Describe") or not ("Instance" in action or "AutoScalingGroup" in action):
            return
        with self._lock:
            listed = self.ask("ec2", "DescribeInstances").findall(".//{*}instancesSet/{*}item")
            zones = {
                each.findtext("{*}instanceId"): each.findtext("{*}placement/{*}availabilityZone")
                for each in listed
                if each.findtext("{*}instanceState/{*}name") != "terminated"
            }
            for name in zones.keys() - self.instances:
                self._hosts.create("aws", name, f"aws:///{zones[name]}/{name}", self._user_data(name))
            for name in self.instances - zones.keys():
                self._hosts.destroy("aws", name)
            self.instances = set(zones)

    def _user_data(self, name):
        """moto does not give a group's instances the data of their launch template."""
        own = self.ask("ec2", "DescribeInstanceAttribute", InstanceId=name, Attribute="userData")
        if not (text := own.findtext("{*}userData/{*}value")):
            latest = {"LaunchTemplateName": "aws-pool", "LaunchTemplateVersion.1": "$Latest"}
            text = self.ask("ec2", "DescribeLaunchTemplateVersions", **latest).findtext(".//{*}userData")
        data = text.encode()
        while not data.startswith(b"#"):
            data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else base64.b64decode(data, validate=True)
        return data


def _post(body, headers):
    with closing(http.client.HTTPConnection("127.0.0.1", _MOTO_PORT)) as connection:
        connection.request("POST", "/", body, headers)
        response = connection.getresponse()
        return response.status, response.read()
