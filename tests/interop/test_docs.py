"""The docs' commands run as they are written, on ports of the test's own."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from rig import BINARY, EXAMPLES, ROOT, blocks, free_port, run, wait_for


@contextmanager
def shell(folder, script):
    """Runs `script` with an empty home, and yields a function that returns what it has printed."""
    ports = {"7410": free_port(), "8700": free_port(), "7411": free_port()}
    config = folder / ".config/hooklite/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(f'listen = "127.0.0.1:{ports["7410"]}"')
    script = re.sub("|".join(ports), lambda port: str(ports[port[0]]), script)
    script = script.replace("hooklite listen", f"hooklite listen --port {ports['7411']}")
    path = f"{BINARY.parent}:{os.environ['PATH']}"
    environment = {"HOME": str(folder), "PATH": path, "PORT": str(ports["8700"])}
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            ["bash", "-ec", script + "\necho FINISHED; wait"],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def printed():
        assert process.poll() is None, (folder / "output").read_text()
        return (folder / "output").read_text()

    try:
        wait_for(lambda: "FINISHED" in printed())
        yield printed
    finally:
        os.killpg(process.pid, signal.SIGKILL)


SERVE = "hooklite serve --allow-local & until hooklite keys list; do sleep 0.1; done\n"


@pytest.mark.parametrize("profile", ["standard", "feedbacks", "feedback4", "localmind"])
def test_a_worked_example(folder, profile):
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    [commands], [wanted] = (blocks("docs/receivers.md", profile, language) for language in ("sh", "text"))
    forged = "curl -s --noproxy '*' -w 'forged %{http_code}' -d '{}' http://127.0.0.1:8700/\n"
    with shell(folder, SERVE + commands + forged) as printed:
        wait_for(lambda: all(line in printed() for line in wanted.splitlines()))
        assert "forged 401" in printed()


def test_the_first_webhook(folder):
    [commands] = blocks("README.md", "A first webhook", "sh")
    commands = re.sub(r"^cargo install.*", "", commands)
    with shell(folder, commands) as printed:
        wait_for(lambda: "signature verified" in printed())


@pytest.mark.parametrize(
    ("page", "heading", "wanted"),
    [
        ("docs/api.md", "Calling it", '"duplicate":false'),
        ("docs/api.md", "The command line", "published"),
        ("docs/page.md", "Let a customer in", "/ui/link/"),
    ],
)
def test_other_commands(folder, page, heading, wanted):
    (folder / "order.json").write_text("{}")
    (folder / "events.jsonl").write_text('{"projectId": "shop", "type": "a", "data": 1}')
    commands = "".join(blocks(page, heading, "sh")).replace("https://example.com", "https://localhost:8700")
    with shell(folder, SERVE + re.sub(r"--follow.*", "--follow &", commands)) as printed:
        assert wanted in printed()


def test_the_restore_drill(folder):
    _, drill = blocks("docs/operations.md", "Restoring", "sh")
    with shell(folder, f"{SERVE}hooklite backup snapshot.db\n{drill.strip()} &") as printed:
        wait_for(lambda: "paused=true" in printed())


def test_settings_as_code(folder):
    [setup], [commands] = (blocks("docs/deploying.md", "Settings as code", language) for language in ("toml", "sh"))
    (folder / "setup.toml").write_text(setup.replace("https://example.com", f"https://localhost:{free_port()}"))
    publish = "HOOKLITE_KEY=$(cat secrets/app) hooklite events publish --project-id shop --type order.paid --data 1\n"
    with shell(folder, f"{SERVE}{commands}hooklite apply setup.toml\n{publish}") as printed:
        assert re.search(r"5 to change.*5 changed.*Nothing to change.*deliveries +1", printed(), re.S)


def test_the_config_from_the_environment(folder):
    [commands] = blocks("docs/config.md", "The environment", "sh")
    with shell(folder, f"{commands.strip()} &") as printed:
        wait_for(lambda: f"database={folder}/data/hooklite.db" in printed())


@pytest.mark.parametrize(
    ("heading", "language", "name", "command", "wanted"),
    [
        ("pytest", "python", "test_webhooks.py", [sys.executable, "-m", "pytest"], "1 passed"),
        ("Node", "js", "webhooks.test.mjs", ["node", "--test", "--test-reporter=tap"], "# pass 1"),
    ],
)
def test_a_fixture_for_an_applications_tests(folder, heading, language, name, command, wanted):
    [code] = blocks("docs/testing.md", heading, language)
    (folder / name).write_text(code)
    environment = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert wanted in run(*command, name, cwd=folder, env=environment, timeout=60)


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"
