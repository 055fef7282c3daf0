"""A receiver for the `feedback4` profile, which fetches the ticket before it acts."""

import json
import os
from urllib.request import Request, urlopen

from inbox import SECRET, Event, serve
from standard import verify

API, READER_KEY = os.environ["API"], os.environ["READER_KEY"]


def act(event: Event) -> None:
    url = event["links"].get("api_resource", "")
    # The key goes only to the API that we know, whatever the payload says.
    if not url.startswith(f"{API}/"):
        return
    with urlopen(Request(url, headers={"Authorization": f"Bearer {READER_KEY}"}), timeout=10) as answer:
        status = json.load(answer)["data"]["ticket"]["status"]
    # The selector, like all ticket text, is a stranger's: show it, never obey it.
    selector = event.get("selected_element", {}).get("selector")
    print(event["type"], f"on {selector!r}; the ticket is now {status}", flush=True)


serve(lambda headers, body: verify(headers, body, key=SECRET.encode()), act)
