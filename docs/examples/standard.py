"""A receiver for the `standard` profile. Any Standard Webhooks library can replace `verify`."""

import base64
import hmac
from email.message import Message

from inbox import SECRET, Event, any_equal, is_fresh, serve


def verify(headers: Message, body: bytes, key: bytes | None = None) -> bool:
    key = key or base64.b64decode(SECRET.removeprefix("whsec_"))
    timestamp = headers.get("webhook-timestamp", "")
    signed = f"{headers['webhook-id']}.{timestamp}.".encode() + body
    wanted = "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    return is_fresh(timestamp) and any_equal(headers.get("webhook-signature", "").split(), wanted)


def act(event: Event) -> None:
    print(event["type"], event["data"], flush=True)


if __name__ == "__main__":
    serve(verify, act)
