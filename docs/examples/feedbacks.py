"""A receiver for the `feedbacks` profile, which signs no timestamp: the inbox is what stops a replay."""

import hmac
from email.message import Message

from inbox import SECRET, Event, any_equal, serve


def verify(headers: Message, body: bytes) -> bool:
    wanted = "sha256=" + hmac.digest(SECRET.encode(), body, "sha256").hex()
    return any_equal([headers.get("x-feedbacks-signature", "")], wanted)


def act(event: Event) -> None:
    # The body only says that a thread changed. Fetch the thread from the application.
    print(event["type"], "thread", event["threadId"], "revision", event["revision"], flush=True)


serve(verify, act)
