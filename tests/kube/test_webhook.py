import base64
import json
import socket

import aiohttp
import pytest

from capyard.kube import pki
from capyard.kube.admission import Verdict, forbidden, invalid, invalid_object
from capyard.kube.api import Unreachable
from capyard.kube.objects import GroupKind
from capyard.kube.webhook import serve_webhooks


async def measure(request):
    patch = {"op": "add", "path": "/size", "value": len(request.object["text"]) + len(request.old_object["text"])}
    return Verdict(patches=[patch], warnings=[f"hello, {request.user_info.username}"])


async def refuse(request):
    errors = [invalid("spec.a", "x", "too short"), forbidden("spec.b", "not here")]
    return Verdict(invalid_object(GroupKind("example.com", "Rack"), request.name, errors))


async def crash(request):
    raise KeyError("hunter2")


async def cut_off(request):
    raise Unreachable("the API server does not answer")


@pytest.fixture
async def client():
    ca = pki.new_ca("ca", algorithm="ECDSA-P256")
    identity = pki.issue(ca, "webhook", usages=["server"], sans=["127.0.0.1"], algorithm="ECDSA-P256")
    handlers = {f"/{handler.__name__}": handler for handler in (measure, refuse, crash, cut_off)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        async with (
            serve_webhooks(handlers, listener, pki.server_context(identity)),
            aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(ssl=pki.client_context(ca.cert))) as session,
        ):
            yield session


async def review(client, path, text=""):
    request = {"uid": "7", "operation": "UPDATE", "name": "r", "userInfo": {"username": "ann"}}
    body = {"request": request | {"object": {"text": text}, "oldObject": {"text": text}}}
    async with client.post(f"{path}?timeout=10s", json=body) as response:
        answer = await response.json()
    assert (answer["apiVersion"], answer["kind"]) == ("admission.k8s.io/v1", "AdmissionReview")
    assert answer["response"]["uid"] == "7"
    return answer["response"]


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_two_objects_of_the_largest_size_get_their_patch_and_warnings(client):
    response = await review(client, "/measure", "x" * (3 << 20))
    assert (response["allowed"], response["patchType"], response["warnings"]) == (True, "JSONPatch", ["hello, ann"])
    assert json.loads(base64.b64decode(response["patch"])) == [{"op": "add", "path": "/size", "value": 6 << 20}]


async def test_a_refusal_is_an_invalid_status_with_every_cause(client):
    response = await review(client, "/refuse")
    status = response["status"]
    assert (response["allowed"], status["code"], status["reason"]) == (False, 422, "Invalid")
    assert status["message"] == (
        'Rack.example.com "r" is invalid: [spec.a: Invalid value: "x": too short, spec.b: Forbidden: not here]'
    )
    assert status["details"]["causes"] == [
        {"field": "spec.a", "reason": "FieldValueInvalid", "message": 'Invalid value: "x": too short'},
        {"field": "spec.b", "reason": "FieldValueForbidden", "message": "Forbidden: not here"},
    ]


async def test_a_handler_that_crashes_refuses_and_tells_only_the_log_why(client, caplog):
    response = await review(client, "/crash")
    assert (response["allowed"], response["status"]["code"]) == (False, 500)
    assert "hunter2" not in str(response)
    assert "KeyError" in caplog.text


async def test_a_handler_that_cannot_read_refuses_and_says_to_try_again(client):
    response = await review(client, "/cut_off")
    assert not response["allowed"]
    assert response["status"]["message"].endswith("try again: the API server does not answer")


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [("/healthz", b"", 200), ("/other", b"{}", 404), ("/refuse", b"{", 400), ("/refuse", b'{"request": 1}', 400)],
)
async def test_what_is_not_a_review_gets_a_plain_answer(client, path, body, status):
    async with client.post(path, data=body) as response:
        assert response.status == status
