"""Copies Svix's applications and endpoints into hooklite, with their secrets. It is safe to run again."""

import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

from svix.api import ApplicationListOptions, EndpointListOptions, EndpointOut, Svix, SvixOptions

svix = Svix(os.environ["SVIX_TOKEN"], SvixOptions(server_url=os.environ.get("SVIX_URL")))


def hooklite(command: str, **members: object) -> Any:
    """The input goes on standard input, since other users can read a command's arguments."""
    arguments = ["hooklite", *command.split(), "--json", "--input", "-"]
    done = subprocess.run(arguments, input=json.dumps(members), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ValueError(done.stderr.strip())
    return json.loads(done.stdout)


def every(list_page: Any, options: Any, *parents: str) -> Iterator[Any]:
    page = list_page(*parents, options(limit=250))
    yield from page.data
    while not page.done:
        page = list_page(*parents, options(limit=250, iterator=page.iterator))
        yield from page.data


def copy(app_id: str, project: str, endpoint: EndpointOut) -> str:
    """Returns the profile that the endpoint got, which is the default one."""
    headers = svix.endpoint.get_headers(app_id, endpoint.id)
    if endpoint.disabled:
        raise ValueError("it is disabled")
    if endpoint.channels or endpoint.channels_query:
        raise ValueError("it has channels; create it with a filter")
    if headers.sensitive:
        raise ValueError(f"Svix does not show the value of {', '.join(headers.sensitive)}")
    created = hooklite(
        "endpoints create",
        projectId=project,
        uid=endpoint.id,
        url=endpoint.url,
        secret=svix.endpoint.get_secret(app_id, endpoint.id).key,
        description=endpoint.description,
        eventTypes=endpoint.event_types,
        headers=headers.headers,
        rateLimit=endpoint.throttle_rate,
    )
    return str(created["profile"])


def main() -> int:
    left_out = 0
    for app in every(svix.application.list, ApplicationListOptions):
        project = app.uid or app.id
        copied = {endpoint["uid"] for endpoint in hooklite("endpoints list --all", projectId=project)["items"]}
        for endpoint in every(svix.endpoint.list, EndpointListOptions, app.id):
            try:
                if endpoint.id not in copied:
                    profile = copy(app.id, project, endpoint)
                    print(f"copied {endpoint.id} of {project}, as {profile}")
            except ValueError as problem:
                left_out += 1
                print(f"LEFT OUT {endpoint.id} of {project}: {problem}")
    return 1 if left_out else 0


if __name__ == "__main__":
    raise SystemExit(main())
