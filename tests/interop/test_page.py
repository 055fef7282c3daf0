"""The page in headless Chromium. With SCREENSHOTS=FOLDER, each view is saved wide and narrow."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from rig import run, wait_for
from standardwebhooks import Webhook

MARKUP = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--no-proxy-server"]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], ignore_https_errors=True)
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("dialog", lambda dialog: (dialog.type == "confirm" or problems.append(dialog.message), dialog.accept()))
        yield page
        assert not problems


def look(page, name):
    """Checks what must hold for every view, on a phone in the dark and on a desk."""
    assert page.locator("main img[src=x], main script").count() == 0
    assert page.locator("h1").count() == 1
    assert page.evaluate("""[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]
        .every((control) => control.labels.length || control.ariaLabel)""")
    for size, width, scheme in (("narrow", 375, "dark"), ("wide", 1100, "light")):
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{size}.png"), full_page=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def sign_in(page, daemon, key):
    page.goto(daemon.url)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def test_a_customer_adds_mends_replays_rotates_and_disables(daemon, receiver, page):
    daemon.start().call("projects.create", id="shop", name=f"Shop {MARKUP}")
    daemon.call("profiles.save", name="once", extends="standard", retry=[])
    daemon.call("eventTypes.save", name="order.paid", description="An order was paid in full")
    daemon.call("eventTypes.save", name="order.refunded", description=MARKUP)
    link = daemon.call("links.create", projectId="shop", profile="once")["url"]
    page.goto(link)
    look(page, "link")
    expect(page.get_by_role("button", name="Continue")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_text("No endpoints yet")).to_be_visible()
    look(page, "empty")

    follow(page, "Add endpoint")
    expect(page.get_by_label("Profile")).to_have_count(0)
    page.get_by_label("Endpoint URL").fill("ftp://localhost/")
    page.get_by_label("Description").fill(MARKUP)
    page.get_by_label("order.paid").check()
    press(page, "Add endpoint")
    expect(page.locator("#url-help .error")).to_contain_text("Use https")
    expect(page.get_by_label("Endpoint URL")).to_be_focused()
    page.get_by_text("More options").click()
    look(page, "form")
    page.get_by_label("Endpoint URL").fill(receiver.url)
    press(page, "Add endpoint")

    look(page, "secret")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    secret, endpoint_page = page.evaluate("navigator.clipboard.readText()"), page.url
    follow(page, "Edit")
    page.go_back()
    assert secret not in page.content()
    page.reload()
    assert secret not in page.content() + page.url
    expect(page.get_by_text(MARKUP, exact=True)).to_be_visible()

    def count(status):
        return len(list(daemon.items("deliveries.list", projectId="shop", status=status)))

    receiver.status, receiver.text = 500, MARKUP
    assert [daemon.publish(type=kind, data=MARKUP)["deliveries"] for kind in ["order.paid"] * 3 + ["a"]] == [1, 1, 1, 0]
    wait_for(lambda: count("failed") == 3)
    follow(page, "Deliveries")
    page.get_by_label("Status").select_option("failed")
    press(page, "Filter")
    expect(page.locator(".rows li")).to_have_count(3)
    look(page, "deliveries")
    follow(page, "order.paid")
    expect(page.get_by_label("Response")).to_have_text(MARKUP)
    assert json.loads(page.locator("#body").text_content())["data"] == MARKUP
    look(page, "delivery")

    receiver.status = 200
    press(page, "Replay")
    wait_for(lambda: count("delivered") == 1)
    page.goto(endpoint_page)
    press(page, "Replay all failed")
    expect(page.get_by_role("status")).to_contain_text("2 failed deliveries")
    wait_for(lambda: count("delivered") == 3)

    press(page, "Rotate secret")
    rotated = page.locator("#secret").text_content()
    press(page, "Send test event")
    expect(page.get_by_role("status")).to_contain_text("delivered")
    assert rotated != secret
    assert all(Webhook(either).verify(receiver.hit(7).body, receiver.hit(7).headers) for either in (secret, rotated))
    press(page, "Retire old secret")
    press(page, "Disable")
    expect(page.get_by_role("button", name="Enable")).to_be_visible()
    daemon.publish()
    assert count("held") == 1
    page.reload()
    look(page, "disabled")
    press(page, "Enable")
    assert "," not in receiver.hit(8).headers["webhook-signature"].removeprefix("v1,")

    press(page, "Delete")
    expect(page.get_by_text("No endpoints yet")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("This link no longer works")).to_be_visible()
    look(page, "spent-link")


def test_an_operator_sees_projects_profiles_and_the_destination_until_the_key_is_revoked(daemon, receiver, page):
    key = daemon.start().call("keys.create", name="ops", role="maintainer")
    receiver.status = 410
    daemon.endpoint(receiver.url, projectId=f"../{MARKUP}")
    daemon.publish(projectId=f"../{MARKUP}")
    wait_for(lambda: list(daemon.items("notifications.list")))
    sign_in(page, daemon, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    look(page, "sign-in")
    sign_in(page, daemon, key["key"])
    expect(page.get_by_text("1 disabled")).to_be_visible()
    look(page, "projects")
    follow(page, MARKUP)
    follow(page, "See notifications")
    expect(page.get_by_text("410 Gone")).to_be_visible()
    look(page, "notifications")

    follow(page, "Projects")
    page.get_by_label("Project id").fill("shop")
    press(page, "Open")
    page.get_by_label("Destination URL").fill(f"{receiver.url}?a")
    press(page, "Save destination")
    expect(page.locator("#url-help .error")).to_contain_text("no query")
    page.get_by_label("Destination URL").fill(receiver.url)
    press(page, "Save destination")
    expect(page.locator("#secret")).to_have_text(re.compile("^[0-9a-f]{64}$"))
    press(page, "Rotate its secret")
    expect(page.get_by_role("status")).to_contain_text("new secret")
    look(page, "destination")
    press(page, "Remove")
    expect(page.get_by_role("status")).to_contain_text("removed")

    follow(page, "Add endpoint")
    page.get_by_label("Endpoint URL").fill(receiver.url)
    page.get_by_label("Profile").select_option("localmind")
    page.get_by_label("Other types or patterns").fill("order.*, user.left")
    page.get_by_text("More options").click()
    page.get_by_label("Custom headers").fill("X-Token: HEADER123")
    page.get_by_label("Payload filter").fill('{"/tier": "gold"}')
    page.get_by_label("Requests a second").fill("2.5")
    press(page, "Add endpoint")
    follow(page, "Edit")
    assert "HEADER123" not in page.content()
    page.get_by_label("Description").fill("Edited")
    press(page, "Save changes")
    expect(page.get_by_role("status")).to_contain_text("saved")
    [saved] = daemon.items("endpoints.list", projectId="shop")
    shown = [saved[name] for name in ("description", "profile", "eventTypes", "headers", "filter", "rateLimit")]
    assert shown == ["Edited", "localmind", ["order.*", "user.left"], ["x-token"], {"/tier": "gold"}, 2.5]

    daemon.call("keys.revoke", id=key["id"])
    page.reload()
    expect(page.get_by_label("API key")).to_be_visible()


@pytest.mark.parametrize("profile", ["standard", "feedbacks", "feedback4", "localmind"])
def test_the_code_that_the_page_shows_verifies(daemon, receiver, page, profile):
    endpoint = daemon.start().endpoint(receiver.url, profile=profile)
    daemon.publish()
    sign_in(page, daemon, daemon.key)
    follow(page, "shop")
    follow(page, receiver.url)
    hit, python = receiver.hit(1), {}
    exec(page.locator("#verify-python").text_content(), python)
    for body, wanted in ((hit.body, True), (hit.body + b" ", False)):
        assert python["verify"](endpoint["secret"], hit.headers, body) is wanted
        call = f"console.log(verify(...{json.dumps([endpoint['secret'], hit.headers, body.decode()])}))"
        script = f"{page.locator('#verify-node').text_content()}\n{call}"
        assert json.loads(run("node", "--input-type=module", input=script)) is wanted
