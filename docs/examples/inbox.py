"""What every receiver does, whatever the profile: verify, store once, answer, and only then work."""

import hmac
import json
import os
import sqlite3
import time
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any

SECRET = os.environ["SECRET"]
MAX_BODY_BYTES = 2 << 20

Event = dict[str, Any]


def is_fresh(timestamp: str) -> bool:
    return timestamp.isdecimal() and abs(time.time() - int(timestamp)) <= 300


def any_equal(given: list[str], wanted: str) -> bool:
    """Compares in constant time. There are two signatures while a secret is being rotated."""
    return any(hmac.compare_digest(one.encode(), wanted.encode()) for one in given)


def open_inbox() -> sqlite3.Connection:
    inbox = sqlite3.connect("inbox.db", isolation_level=None)
    inbox.execute("CREATE TABLE IF NOT EXISTS inbox (id TEXT PRIMARY KEY, body BLOB, done INTEGER DEFAULT 0)")
    return inbox


def serve(verify: Callable[[Message, bytes], bool], act: Callable[[Event], None]) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            length = int(self.headers.get("content-length", 0))
            body = self.rfile.read(length) if 0 <= length <= MAX_BODY_BYTES else b""
            is_genuine = verify(self.headers, body)
            if is_genuine:
                # The primary key drops an event that was delivered before.
                open_inbox().execute(
                    "INSERT OR IGNORE INTO inbox (id, body) VALUES (?, ?)", (json.loads(body)["id"], body)
                )
            self.send_response_only(204 if is_genuine else 401)
            self.end_headers()

    inbox = open_inbox()
    server = HTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8700"))), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    while True:
        for event_id, body in inbox.execute("SELECT id, body FROM inbox WHERE NOT done").fetchall():
            act(json.loads(body))
            inbox.execute("UPDATE inbox SET done = 1 WHERE id = ?", (event_id,))
        time.sleep(0.1)
