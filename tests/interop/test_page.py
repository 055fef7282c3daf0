"""Whole tasks on the page, in both browsers and over a slow network."""

import json
from urllib.parse import quote

import pytest
from browser import MARKUP, button, enter, follow, leave, press, says, sign_in, visit
from playwright.sync_api import expect
from rig import run, wait_for
from standardwebhooks import Webhook

pytest_plugins = ["browser"]


def count(daemon, status):
    return len(list(daemon.items("deliveries.list", projectId="shop", status=status)))


def test_a_customer_adds_mends_replays_and_rotates_inside_another_sites_frame(start, application, receiver, page):
    daemon = start(f'[page]\nname = "Acme"\ncolor = "#0f766e"\nframe_ancestors = ["{application}"]')
    daemon.call("profiles.save", name="once", extends="standard", retry=[])
    daemon.call("eventTypes.save", name="order.paid", description="An order was paid in full")
    link = daemon.call("links.create", projectId="shop", profile="once", returnUrl=f"{application}/")["url"]
    page.goto(f"{application}/?{quote(link)}")
    frame = wait_for(lambda: page.locator("iframe").element_handle().content_frame())
    press(frame, "Continue")

    follow(frame, "Add endpoint")
    expect(frame.get_by_label("Profile")).to_have_count(0)
    expect(button(frame, "Add endpoint")).to_have_css("background-color", "rgb(15, 118, 110)")
    frame.get_by_label("Endpoint URL").fill(receiver.url)
    frame.get_by_label("Description").fill("Orders")
    frame.get_by_label("order.paid").check()
    press(frame, "Add endpoint")
    secret = frame.locator("#secret").text_content()

    receiver.status, receiver.text = 500, MARKUP
    assert [daemon.publish(type=kind, data=MARKUP)["deliveries"] for kind in ["order.paid"] * 2 + ["a"]] == [1, 1, 0]
    wait_for(lambda: count(daemon, "failed") == 2)
    follow(frame, "Deliveries")
    follow(frame, "order.paid")
    expect(frame.get_by_label("Response")).to_have_text(MARKUP)
    assert json.loads(frame.locator("#body").text_content())["data"] == MARKUP

    receiver.status = 200
    follow(frame, "Orders")
    follow(frame, "Replay all failed")
    assert len(receiver.hits) == 2
    press(frame, "Replay 2 failed deliveries")
    wait_for(lambda: count(daemon, "delivered") == 2)

    follow(frame, "Endpoints")
    follow(frame, "Orders")
    follow(frame, "Rotate secret")
    expect(frame.locator("main time")).to_have_count(1)
    press(frame, "Rotate secret")
    rotated = frame.locator("#secret").text_content()
    press(frame, "Send test event")
    says(frame, "The test event was delivered")
    assert rotated != secret
    assert all(Webhook(either).verify(receiver.hit(5).body, receiver.hit(5).headers) for either in (secret, rotated))
    follow(frame, "Retire old secret")
    says(frame, "If you do nothing, it is retired on")
    press(frame, "Retire old secret")
    says(frame, "The old secret has stopped working")

    frame.get_by_role("link", name="Back to Acme").click()
    expect(page.locator("iframe")).to_have_count(0)


def test_no_site_can_frame_the_page_unless_it_is_listed(start, application, page):
    link = start().call("links.create", projectId="shop")["url"]
    outside = page.context.new_page()
    outside.goto(f"{application}/?{quote(link)}")
    assert outside.evaluate("document.querySelectorAll('iframe').length") == 1
    assert not any(frame.url == link and frame.locator("button.primary").count() for frame in outside.frames)


def test_a_customer_chooses_where_to_send_and_tries_an_example(start, receiver, page):
    daemon = start()
    daemon.call("eventTypes.save", name="order.paid", example={"name": "Ada"}, summary="{{ data.name }} has paid")
    enter(page, daemon)

    follow(page, "Add endpoint")
    page.get_by_label("Pull").check()
    expect(page.get_by_label("Endpoint URL")).to_be_hidden()
    press(page, "Add endpoint")
    [pull] = daemon.items("endpoints.list", projectId="shop")
    expect(page.locator("#pull-url")).to_have_text(pull["pullUrl"])
    expect(page.locator("#secret")).to_be_visible()

    visit(page, daemon, "endpoints/new")
    page.get_by_label("Slack").check()
    expect(page.get_by_text("Authentication and headers")).to_be_hidden()
    page.get_by_label("Endpoint URL").fill(receiver.url)
    press(page, "Add endpoint")
    expect(page.locator("#secret")).to_have_count(0)
    follow(page, "Event types")
    follow(page, "order.paid")
    press(page, "Send this example")
    assert "Ada has paid" in receiver.hit(1).event["text"]
    expect(page.locator(".log li")).to_contain_text("test")

    visit(page, daemon, "endpoints/new")
    page.get_by_label("Endpoint URL").fill(receiver.url)
    expect(page.get_by_label("Password")).to_be_hidden()
    page.get_by_text("Authentication and headers").click()
    page.get_by_label("Authentication").select_option("basic")
    page.get_by_label("User name").fill("ann")
    page.get_by_label("Password").fill("PASSWORD123")
    page.get_by_label("Custom headers").fill("X-Old: 1\nX-Kept: 2")
    page.get_by_text("Certificates").click()
    page.get_by_label("Certificate authority").fill(daemon.pki.ca.read_text())
    press(page, "Add endpoint")
    secret = page.locator("#secret").text_content()
    follow(page, "Edit")
    assert "PASSWORD123" not in page.content()
    leave(page, lambda: page.evaluate("history.back()"))
    assert secret not in page.content() + page.url
    follow(page, "Edit")
    page.get_by_label("Remove x-old").check()
    press(page, "Save changes")
    says(page, "Its own certificate authority")
    press(page, "Send test event")
    assert receiver.hit(2).headers["authorization"] == "Basic YW5uOlBBU1NXT1JEMTIz"
    assert [name in receiver.hit(2).headers for name in ("x-old", "x-kept")] == [False, True]


def test_an_operator_pauses_cancels_and_backfills_while_the_log_keeps_up(start, receiver, page):
    daemon = start()
    daemon.publish(subject="before")
    endpoint = daemon.endpoint(receiver.url, description="Orders")
    sign_in(page, daemon, path="webhooks?project=shop")
    follow(page, "Pause sending")
    press(page, "Pause sending")
    follow(page, "Deliveries")
    for subject in ("keep", "drop", "drop"):
        daemon.publish(subject=subject)
    expect(page.locator(".log li")).to_have_count(3)

    page.get_by_label("Search").fill("drop")
    press(page, "Filter")
    follow(page, "Cancel waiting")
    daemon.publish(subject="drop")
    press(page, "Cancel 2 waiting deliveries")
    assert [count(daemon, "cancelled"), count(daemon, "pending")] == [2, 2]

    visit(page, daemon, f"deliveries?project=shop&endpointId={endpoint['id']}")
    follow(page, "Backfill")
    press(page, "Send 1 missed event")
    says(page, "nothing goes out until it is resumed")
    assert not receiver.hits
    press(page, "Resume sending")
    receiver.hit(3)

    daemon.call("endpoints.update", id=endpoint["id"], description="Sales")
    visit(page, daemon, f"endpoints/{endpoint['id']}")
    expect(page.locator(".changes li").first).to_contain_text("Description: Orders → Sales")


def test_the_single_destination_has_its_own_health_log_and_test(start, receiver, page):
    daemon = start()
    daemon.call("projects.create", id="shop")
    sign_in(page, daemon, path="webhooks?project=shop")
    follow(page, "Set a single destination")
    page.get_by_label("Destination URL").fill(f"{receiver.url}?a")
    press(page, "Save destination")
    expect(page.locator("#url-help .error")).to_contain_text("no query")
    page.get_by_label("Destination URL").fill(receiver.url)
    press(page, "Save destination")
    receiver.status, receiver.text = 500, "not kept"
    press(page, "Send test event")
    says(page, "The response was not kept")

    daemon.publish()
    receiver.hit(2)
    wait_for(lambda: next(daemon.items("deliveries.list", projectId="shop"))["attempts"])
    follow(page, "Single destination")
    expect(page.locator("h1")).to_contain_text("failing")
    expect(page.locator(".log li")).to_have_count(2)
    receiver.status = 200
    press(page, "Retry now")
    wait_for(lambda: count(daemon, "delivered") == 1)
    follow(page, "Remove")
    press(page, "Remove")
    assert not daemon.call("webhooks.get", projectId="shop")["configured"]


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_the_code_that_the_page_shows_verifies_and_refuses(daemon, receiver, page):
    daemon.start()
    daemon.call("profiles.save", name="odd", extends="github", encoding="base64", signaturePrefix='"a\\')
    sign_in(page, daemon)
    for profile in ("standard", "feedbacks", "feedback4", "localmind", "svix", "github", "stripe", "odd"):
        endpoint = daemon.endpoint(receiver.url, profile=profile, projectId=profile)
        receiver.hits.clear()
        daemon.publish(projectId=profile)
        visit(page, daemon, f"endpoints/{endpoint['id']}")
        hit, python = receiver.hit(1), {}
        exec(page.locator("#verify-python").text_content(), python)
        garbage = dict.fromkeys(hit.headers, "t=²,x")
        cases = [(hit.headers, hit.body), (hit.headers, hit.body + b" "), ({}, hit.body), (garbage, hit.body)]
        wanted = [True, False, False, False]
        assert [python["verify"](endpoint["secret"], *case) for case in cases] == wanted, profile
        calls = json.dumps([[endpoint["secret"], headers, body.decode()] for headers, body in cases])
        script = f"{page.locator('#verify-node').text_content()}\nconsole.log({calls}.map((call) => verify(...call)))"
        assert json.loads(run("node", "--input-type=module", input=script)) == wanted, profile
