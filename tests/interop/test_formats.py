"""The formats and the moves that the docs describe work as they are written."""

import base64
import hmac
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import urlsplit

import svix
from rig import BINARY, EXAMPLES, blocks, wait_for
from test_docs import SERVE, shell


def run_against(daemon, script):
    environment = {
        "PATH": f"{BINARY.parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "HOOKLITE_URL": daemon.url,
        "HOOKLITE_KEY": daemon.key,
    }
    return subprocess.run(
        ["bash", "-ec", script], cwd=daemon.folder, env=environment, capture_output=True, text=True, check=False
    )


def follow(daemon, page, heading, receiver):
    commands = "".join(blocks(page, heading, "sh")).replace("https://example.com", receiver.url)
    done = run_against(daemon, commands)
    assert done.returncode == 0, done.stderr


def test_a_shopify_style_format_takes_only_a_profile(daemon, receiver):
    follow(daemon.start(), "docs/formats.md", "Your own profile", receiver)
    secret = daemon.endpoint(receiver.url, profile="shopify")["secret"]
    event = daemon.publish(type="orders/paid", data={"id": 9007199254740993})
    hit = receiver.hit(1)
    assert {name: value for name, value in hit.headers.items() if name.startswith("x-")} == {
        "x-shopify-hmac-sha256": base64.b64encode(hmac.digest(secret.encode(), hit.body, "sha256")).decode(),
        "x-shopify-topic": "orders/paid",
        "x-shopify-webhook-id": event["id"],
    }
    assert hit.event == {"id": 9007199254740993}


def test_the_template_and_the_chat_message(daemon, receiver):
    follow(daemon.start(), "docs/formats.md", "Templates", receiver)
    daemon.endpoint(receiver.url, projectId="other", profile="ours")
    data = {"lines": [{"sku": 'a"'}, {"sku": "b"}]}
    daemon.publish(projectId="other", subject="7", data=data)
    assert receiver.hit(1).event == {"event": "order.paid", "label": "Order 7", "skus": ['a"', "b"], "payload": data}

    follow(daemon, "docs/formats.md", "Chat", receiver)
    [endpoint] = daemon.items("endpoints.list", projectId="shop")
    daemon.call("endpoints.test", id=endpoint["id"], type="order.paid")
    assert receiver.hit(2).event["text"] == "Ann has paid 19.90"


def test_the_ed25519_receiver(folder):
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    [commands], [wanted] = (blocks("docs/receivers.md", "ed25519", language) for language in ("sh", "text"))
    signature = base64.b64encode(bytes(64)).decode()
    forged = f"""curl -s --noproxy '*' -w 'forged %{{http_code}}' -d '{{}}' --retry 30 --retry-connrefused \
        -H "webhook-timestamp: $(date +%s)" -H 'webhook-signature: v1a,{signature} x' http://127.0.0.1:8700/\n"""
    with shell(folder, SERVE + commands.replace("python3", sys.executable) + forged) as printed:
        wait_for(lambda: wanted in printed())
        assert "forged 401" in printed()


def test_a_home_grown_senders_receivers_see_no_difference(daemon, receiver):
    row = {"projectId": "42", "uid": "7", "url": receiver.url, "secret": "an old secret"}
    (daemon.folder / "endpoints.jsonl").write_text(json.dumps(row) + "\n")
    follow(daemon.start(), "docs/moving.md", "From a home-grown sender", receiver)
    data = {"name": "Zoë", "total": 19.9}
    event = daemon.publish(projectId="42", data=data)
    hit = receiver.hit(1)

    [old_sender] = blocks("docs/moving.md", "From a home-grown sender", "python")
    old = {"kind": "order.paid", "account": "42", "data": data, "secret": row["secret"], "event_id": event["id"]}
    old |= {"json": json, "hmac": hmac}
    exec(old_sender.replace("time.time()", hit.headers["x-acme-time"]), old)
    assert hit.body.decode() == old["body"]
    assert {name: hit.headers[name.lower()] for name in old["headers"]} == old["headers"]


def serve_as_svix(url, secret):
    """Answers the calls that Svix's own client makes, with one endpoint on each page."""
    times = {"createdAt": "2027-01-01T00:00:00Z", "updatedAt": "2027-01-01T00:00:00Z", "metadata": {}}
    endpoint = {"url": url, "description": "", **times}
    first = {"id": "ep_1", "eventTypes": ["order.paid"], "throttleRate": 5, **endpoint}
    second = {"id": "ep_2", "channels": ["eu"], **endpoint}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_last = "iterator=" in self.path
            answer = {
                "app": {"data": [{"id": "app_1", "uid": "shop", "name": "", **times}], "iterator": None, "done": True},
                "endpoint": {"data": [second if is_last else first], "iterator": "ep_1", "done": is_last},
                "headers": {"headers": {"x-team": "a"}, "sensitive": []},
                "secret": {"key": secret},
            }[urlsplit(self.path).path.split("/")[-1]]
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    server = HTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    return server


def test_endpoints_are_copied_from_svix_once_and_still_verify(daemon, receiver):
    secret = "whsec_" + base64.b64encode(bytes(range(24))).decode()
    server = serve_as_svix(receiver.url, secret)
    shutil.copy(EXAMPLES / "from_svix.py", daemon.start().folder)
    choose, copy, schedule = blocks("docs/moving.md", "From Svix", "sh")
    script = f"export SVIX_URL=http://127.0.0.1:{server.server_port}; token=testsk_1\n{choose}{schedule}{copy}"
    first, second = run_against(daemon, script), run_against(daemon, script)
    server.shutdown()
    left_out = "LEFT OUT ep_2 of shop: it has channels; create it with a filter\n"
    assert first.stdout.endswith("copied ep_1 of shop, as as-before\n" + left_out), first.stderr
    assert second.returncode == 1
    assert second.stdout.endswith(left_out)
    assert "copied" not in second.stdout

    [endpoint] = daemon.items("endpoints.list", projectId="shop")
    assert (endpoint["eventTypes"], endpoint["rateLimit"]) == (["order.paid"], 5)
    daemon.publish(data={"n": 1})
    hit = receiver.hit(1)
    svix.Webhook(secret).verify(hit.body, hit.headers)
    assert (hit.event, hit.headers["x-team"]) == ({"n": 1}, "a")
