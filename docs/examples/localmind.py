"""A receiver for the `localmind` profile. Stripe's libraries can replace `verify`."""

import hmac
from email.message import Message

from inbox import SECRET, Event, any_equal, is_fresh, serve


def verify(headers: Message, body: bytes) -> bool:
    first, *signatures = headers.get("x-webhook-signature", "").split(",")
    timestamp = first.removeprefix("t=")
    wanted = "v1=" + hmac.digest(SECRET.encode(), f"{timestamp}.".encode() + body, "sha256").hex()
    return is_fresh(timestamp) and any_equal(signatures, wanted)


def act(event: Event) -> None:
    print(event["type"], event["projectId"], "version", event["apiVersion"], flush=True)


serve(verify, act)
