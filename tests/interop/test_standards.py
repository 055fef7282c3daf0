"""OpenAPI, Prometheus and SMTP, as other people's programs read them."""

import json
import sys
from email import message_from_bytes
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from openapi_spec_validator import validate
from prometheus_client import parser
from prometheus_client.openmetrics import parser as openmetrics
from rig import free_port, run, wait_for

HOOKS = """
import os, schemathesis
from pathlib import Path

@schemathesis.hook
def before_call(context, case, kwargs):
    # Generated URLs would be looked up and dialled, so each becomes the test's own receiver.
    if isinstance(case.body, dict) and isinstance(case.body.get("url"), str):
        case.body["url"] = os.environ["RECEIVER"]
    # Half of the ids are made real, so that successful answers are checked too.
    noun = case.path.split("/")[-1].split(".")[0]
    if isinstance(case.body, dict) and len(str(case.body)) % 2 and not case.path.endswith(".delete"):
        for member, source in (("id", noun), ("projectId", "projects"), ("endpointId", "endpoints")):
            if member in case.body and Path("ids", source).exists():
                case.body[member] = Path("ids", source).read_text()
"""


def test_schemathesis_finds_no_5xx_and_no_answer_that_breaks_the_schema(daemon, folder, receiver):
    endpoint, event = daemon.start().endpoint(receiver.url), daemon.publish(subject="1")
    delivery = next(daemon.items("deliveries.list", projectId="shop"))
    (folder / "ids").mkdir()
    ids = {"projects": "shop", "endpoints": endpoint["id"], "events": event["id"], "deliveries": delivery["id"]}
    for noun, real in ids.items():
        (folder / "ids" / noun).write_text(real)
    (folder / "hooks.py").write_text(HOOKS)
    validate(json.loads(daemon.request("/openapi.json")[1]))
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    report = run(
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{daemon.url}/openapi.json", "-H", f"Authorization: Bearer {daemon.key}", "--checks", checks),
        *("--phases", "examples,coverage,fuzzing", "--max-examples", "40", "--seed", "1"),
        cwd=folder,
        env={"SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(folder), "RECEIVER": receiver.url},
    )
    print(report[-400:])
    assert "panic" not in daemon.log.read_text()


def test_prometheus_reads_the_metrics(daemon, receiver):
    endpoint = daemon.start().endpoint(receiver.url)
    daemon.publish()
    wait_for(lambda: daemon.queued(endpoint) == 0)
    text = daemon.request("/metrics")[1]
    for reader in (parser, openmetrics):
        values = {s.name: s.value for family in reader.text_string_to_metric_families(text) for s in family.samples}
        counts = ["attempts_total", "attempt_duration_seconds_count", "publish_duration_seconds_count", "queue_depth"]
        assert [values[f"hooklite_{name}"] for name in counts] == [1, 1, 1, 0]
        assert values["hooklite_database_size_bytes"] > 0


@pytest.mark.parametrize("url", ["smtps://ops:p%40ss@localhost:{}", "smtp://ops:p%40ss@localhost:{}?tls=required"])
def test_email_over_tls_with_a_password(daemon, receiver, pki, url):
    class Inbox(list):
        async def handle_DATA(self, _server, session, envelope):
            self.append((session.authenticated, message_from_bytes(envelope.content)))
            return "250 OK"

    def authenticator(_server, _session, _envelope, _mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"ops", b"p@ss"))

    inbox, port = Inbox(), free_port()
    tls = {"ssl_context" if url.startswith("smtps") else "tls_context": pki.server_context()}
    server = Controller(inbox, "127.0.0.1", port, authenticator=authenticator, auth_require_tls="?" in url, **tls)
    server.start()
    try:
        daemon.start(f'[email]\nsmtp_url = "{url.format(port)}"\nfrom = "a@example.com"\nto = ["b@example.com"]')
        receiver.status = 410
        endpoint = daemon.endpoint(receiver.url)
        daemon.publish()
        [(is_authenticated, message)] = wait_for(lambda: inbox)
    finally:
        server.stop()
    assert is_authenticated
    assert endpoint["id"] in message.get_payload(decode=True).decode()
