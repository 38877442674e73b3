"""Stripe, GitHub and Standard Webhooks."""

import hmac
import json
import threading
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.urls import path

from agents_app import webhooks
from agents_app.models import Conversation
from tests.support.runner import texts
from tests.webhooks.agents import SECRET, Subscriber

PAYLOAD = {"id": "evt_1", "type": "invoice.paid", "data": {"note": "café & 1+1=2"}}
BODY = json.dumps(PAYLOAD, indent=2, ensure_ascii=False).encode()
OTHER_SECRET = "whsec_YW5vdGhlcg=="


def stripe(body, secret=SECRET, age=0):
    now = int(time.time()) - age
    signature = hmac.digest(secret.encode(), b"%d.%b" % (now, body), "sha256").hex()
    return {"Stripe-Signature": f"t={now},v1={'0' * 64},v1={signature},v0={'1' * 64}"}


def github(body, secret=SECRET):
    signature = hmac.digest(secret.encode(), body, "sha256").hex()
    return {"X-Hub-Signature-256": f"sha256={signature}", "X-GitHub-Event": "push", "X-GitHub-Delivery": "d1"}


def standard(body, secret=SECRET, age=0, prefix="webhook"):
    now = int(time.time()) - age
    digest = hmac.digest(b64decode(secret.removeprefix("whsec_")), b"msg_1.%d.%b" % (now, body), "sha256")
    values = {"id": "msg_1", "timestamp": str(now), "signature": f"v1,AAAA v1,{b64encode(digest).decode()}"}
    return {f"{prefix}-{name}": value for name, value in values.items()}


every_provider = pytest.mark.parametrize("sign", [stripe, github, standard])


@pytest.fixture
def verify(rf):
    def call(sign, body=BODY, headers=None, secret=SECRET, content_type="application/json"):
        request = rf.post("/", body, content_type=content_type, headers=headers or sign(body))
        assert not request.POST.get("csrfmiddlewaretoken")  # Middleware may have read the form first.
        return getattr(webhooks, sign.__name__)(request, secret=secret)

    return call


@pytest.mark.parametrize(("sign", "event_id"), [(stripe, "evt_1"), (standard, "msg_1")])
def test_an_event_has_its_providers_id(verify, sign, event_id):
    event = verify(sign)
    assert (event.id, event.type, event.data) == (event_id, "invoice.paid", PAYLOAD)
    assert event.text.startswith("invoice.paid {")
    assert "café" in event.text


@every_provider
def test_numbers_that_json_lacks_become_null(verify, sign):
    event = verify(sign, b'{"id": "evt_1", "n": [NaN, -Infinity, 1e999, 1.5]}')
    assert event.text.endswith('"n":[null,null,null,1.5]}')


def test_a_thin_event_and_its_snapshot_are_one_event(verify):
    customer = {"id": "cus_1", "type": "customer", "url": "/v1/customers/cus_1"}
    thin = {
        "id": "evt_t",
        "object": "v2.core.event",
        "type": "v1.customer.created",
        "related_object": customer,
    }
    snapshot = {"id": "evt_1", "type": "customer.created", "data": {"object": {"id": "cus_1"}}}
    bodies = (thin, {**thin, "snapshot_event": "evt_1"}, snapshot)
    events = [verify(stripe, json.dumps(each).encode()) for each in bodies]
    assert [each.id for each in events] == ["evt_t", "evt_1", "evt_1"]
    assert [each.related_object["id"] for each in events] == ["cus_1"] * 3


def test_svix_names_the_standard_headers_its_own_way(verify):
    assert verify(standard, headers=standard(BODY, prefix="svix")).id == "msg_1"


def test_github_may_send_a_form(verify):
    form = urlencode({"payload": BODY}).encode()
    event = verify(github, form, content_type="application/x-www-form-urlencoded")
    assert (event.type, event.data) == ("push", PAYLOAD)


def test_a_replay_cannot_pass_for_a_new_github_event(verify):
    replayed = {**github(BODY), "X-GitHub-Delivery": "d2", "X-GitHub-Event": "issues"}
    assert verify(github).id == verify(github, headers=replayed).id != verify(github, b"{}").id


def test_the_example_in_githubs_documentation_verifies(verify):
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Event": "ping"}
    with pytest.raises(webhooks.BadWebhook, match="is not JSON"):  # Which is checked after the signature.
        verify(github, b"Hello, World!", headers, secret="It's a Secret to Everybody")


@every_provider
def test_secrets_can_be_rotated(verify, sign):
    assert verify(sign, secret=[OTHER_SECRET, SECRET]).data == PAYLOAD


@every_provider
@pytest.mark.parametrize("secret", ["", " ", None, [], [SECRET, ""]])
def test_an_empty_secret_is_a_configuration_error(verify, sign, secret):
    with pytest.raises(ImproperlyConfigured):
        verify(sign, secret=secret)


@pytest.mark.parametrize("sign", [stripe, standard])
@pytest.mark.parametrize("age", [600, -600])
def test_a_stale_signature_is_refused(verify, sign, age):
    with pytest.raises(webhooks.BadWebhook, match="timestamp"):
        verify(sign, headers=sign(BODY, age=age))


@every_provider
def test_a_bad_request_gets_400_and_stores_nothing(local, client, sign):
    for body, headers in [
        (BODY, {}),
        (BODY, sign(BODY, OTHER_SECRET)),
        (BODY + b" ", sign(BODY)),
        (BODY, dict.fromkeys(sign(BODY), "é,=")),
        (b"\xff[", sign(b"\xff[")),
        (b"[]", sign(b"[]")),
    ]:
        url = f"/agents/subscriber/c/{sign.__name__}"
        assert client.post(url, body, content_type="application/json", headers=headers).status_code == 400
    assert not Conversation.objects.exists()


urlpatterns = [path("hook", lambda request: HttpResponse(webhooks.stripe(request, secret=SECRET).id))]


@pytest.mark.urls(__name__)
def test_any_view_can_verify(db, client):
    good, bad = (
        client.post("/hook", BODY, content_type="application/json", headers=stripe(BODY, secret))
        for secret in (SECRET, OTHER_SECRET)
    )
    assert (good.content, bad.status_code) == (b"evt_1", 400)


def test_one_webhook_sent_twenty_times_at_once_makes_one_turn(deployment):
    web = deployment.web()
    if deployment.redis:
        deployment.worker()
    together = threading.Barrier(20)

    def post(_):
        headers = {**stripe(BODY), "Content-Type": "application/json"}
        together.wait()
        with urlopen(Request(f"{web.url}/agents/subscriber/c/stripe", BODY, headers), timeout=60) as response:
            return json.load(response)

    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(post, range(20)))
    submission = Subscriber("c").submissions.get()
    assert [answer["id"] for answer in answers] == [submission.submission_id] * 20
    assert sum(answer["accepted"] for answer in answers) == 1
    assert submission.wait(timeout=60).status == "completed"
    assert texts(Subscriber("c"))[1:] == ["noted, from a webhook"]
