"""The outbox on a real PostgreSQL and a real SQLite file, and the guide's examples."""

import itertools
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Event

import psycopg
import pytest
from rig import BINARY, EXAMPLES, ROOT, blocks, run, wait_for

INSERT = "INSERT INTO webhook_outbox (project_id, event_type, data) VALUES "


def outbox(url, table="webhook_outbox"):
    return f'[[outbox]]\nurl = "{url}"\ntable = "{table}"\n'


def published(daemon):
    return [event["data"] for event in daemon.items("events.list", projectId="shop")][::-1]


@pytest.fixture
def pg_outbox(postgres):
    [grant] = blocks("docs/outbox.md", "PostgreSQL", "sql")
    postgres.sql(run(BINARY, "outbox", "schema", "postgres") + grant.replace("hooklite", "relay"))
    return postgres


@pytest.fixture
def app_file(folder):
    path = folder / "app/app.db"
    path.parent.mkdir()
    run("sqlite3", path, input="PRAGMA journal_mode = WAL;" + run(BINARY, "outbox", "schema", "sqlite"))
    return path


def write_until(stopped, connect, numbers, seed):
    """Changes the application's state and publishes that, rolling a third back. Returns how many were undone."""
    rng, undone = random.Random(seed), 0
    while not stopped.wait(0.05):
        with suppress(psycopg.OperationalError), closing(connect()) as db:
            while not stopped.is_set():
                number = next(numbers)
                db.execute(f"{INSERT} ('shop', 'a', '{number}')")
                db.execute(f"INSERT INTO changes VALUES ({number})")
                time.sleep(rng.random() * 0.004)
                if rng.random() < 1 / 3:
                    db.rollback()
                    undone += 1
                else:
                    db.commit()
                time.sleep(0.003)
    return undone


def test_each_committed_row_is_one_event_through_50_kills_and_server_restarts(daemon, pg_outbox, app_file):
    connectors = [pg_outbox.connect, lambda: sqlite3.connect(app_file, timeout=60)]

    def query(statement):
        rows = []
        for connect in connectors:
            with closing(connect()) as db:
                cursor = db.execute(statement)
                rows += [row[0] for row in cursor.fetchall()] if cursor.description else []
                db.commit()
        return rows

    query("CREATE TABLE changes (number integer)")
    config = outbox(pg_outbox.url()) + outbox(f"sqlite://{app_file}")
    stopped, numbers, rng = Event(), itertools.count(), random.Random(4)
    with ThreadPoolExecutor(6) as pool:
        writers = [pool.submit(write_until, stopped, connectors[seed % 2], numbers, seed) for seed in range(6)]
        try:
            for kill in range(50):
                daemon.start(config)
                if kill % 12 == 6:
                    pg_outbox.control("restart", "-m", rng.choice(["fast", "immediate"]))
                    time.sleep(0.7)
                time.sleep(rng.random() * 0.25)
                daemon.stop(signal.SIGKILL)
        finally:
            stopped.set()
    daemon.start(config)
    wait_for(lambda: not query("SELECT 1 FROM webhook_outbox"))
    committed, undone = query("SELECT number FROM changes"), sum(writer.result() for writer in writers)
    print(f"{len(committed)} rows committed, {undone} rolled back")
    assert sorted(published(daemon)) == sorted(committed)
    assert len(committed) > 200
    assert undone > 50
    assert "WORD123" not in daemon.log.read_text()


def test_a_late_commit_equal_rows_and_a_bad_row(daemon, pg_outbox):
    daemon.start(outbox(pg_outbox.url()))
    with pg_outbox.connect() as slow:
        slow.execute(f"""{INSERT} ('shop', 'a', '"began first"')""")
        pg_outbox.sql(f"{INSERT} ('shop', 'a', 'oops'), ('shop', 'a', '1'), ('shop', 'a', '1')")
        wait_for(lambda: published(daemon) == [1, 1])
    wait_for(lambda: published(daemon) == [1, 1, "began first"])
    wait_for(lambda: len(pg_outbox.sql("SELECT 1 FROM webhook_outbox")) == 1)
    assert "not JSON" in pg_outbox.sql("SELECT error FROM webhook_outbox")[0][0]
    pg_outbox.sql("UPDATE webhook_outbox SET data = '2', error = '', subject = '', occurred_at = now()")
    wait_for(lambda: published(daemon) == [1, 1, "began first", 2])


def test_tcp_tls_and_the_unix_socket_at_once(daemon, postgres):
    urls = [postgres.url(), postgres.url(query="?sslmode=verify-full"), postgres.socket_url]
    # The certificate does not name this address, so TLS must fail.
    urls.append(postgres.url("127.0.0.1", "?sslmode=require"))
    for number in range(4):
        postgres.sql(run(BINARY, "outbox", "schema", "postgres", "--table", f"public.Box{number}"))
        insert = INSERT.replace("webhook_outbox", f'"Box{number}"')
        postgres.sql(f"""GRANT ALL ON "Box{number}" TO relay; {insert} ('shop', 'a', '{number}')""")
    daemon.start("".join(outbox(url, f"public.Box{number}") for number, url in enumerate(urls)))
    wait_for(lambda: "certificate" in daemon.log.read_text() and sorted(published(daemon)) == [0, 1, 2])
    sessions = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'hooklite'"
    assert sorted(postgres.sql(sessions)) == [(False,), (False,), (True,)]
    doctor = subprocess.run([BINARY, "doctor", "--config", daemon.config], capture_output=True, text=True, check=False)
    assert "FAIL  outbox 4" in doctor.stdout
    assert "ok    outbox 2" in doctor.stdout
    assert "WORD123" not in doctor.stdout + daemon.log.read_text()


def test_a_locked_table_is_waited_out(daemon, pg_outbox):
    daemon.start(outbox(pg_outbox.url()))
    with pg_outbox.connect() as migration:
        migration.execute(f"LOCK webhook_outbox; {INSERT} ('shop', 'a', '2')")
        wait_for(lambda: 'hooklite_outbox_up{outbox="1"} 0' in daemon.request("/metrics")[1])
        daemon.publish(data=1)
    wait_for(lambda: published(daemon) == [1, 2])


def test_the_python_and_node_examples(daemon, folder, pg_outbox, app_file):
    daemon.start(outbox(pg_outbox.url()) + outbox(f"sqlite://{app_file}"))
    (folder / "node_modules").symlink_to(ROOT / "tests/interop/node_modules")
    node = ["node", shutil.copy(EXAMPLES / "outbox_postgres.mjs", folder), pg_outbox.socket_url]
    for example, orders in (([sys.executable, EXAMPLES / "outbox_sqlite.py", app_file], "112"), (node, "334")):
        runs = [subprocess.run([*example, order], capture_output=True, check=False) for order in orders]
        assert [done.returncode for done in runs] == [0, 1, 0], runs
    wait_for(lambda: sorted(data["order"] for data in published(daemon)) == [1, 2, 3, 4])


DJANGO = """
import django, django.conf, django.core.management, django.db.transaction
django.conf.settings.configure(INSTALLED_APPS=["shop"], DATABASES={"default": %r})
django.setup()
django.core.management.call_command("makemigrations", "shop")
django.core.management.call_command("migrate")
from shop.models import publish
for number in (1, 2, 3):
    with django.db.transaction.atomic():
        publish("shop", "order.paid", number)
        django.db.transaction.set_rollback(number == 2)
"""


@pytest.mark.parametrize("engine", ["sqlite3", "postgresql"])
def test_the_django_model(daemon, folder, postgres, engine):
    (folder / "shop").mkdir()
    shutil.copy(EXAMPLES / "outbox_django.py", folder / "shop/models.py")
    url, settings = {
        "sqlite3": ("sqlite://app.db", {"NAME": "app.db", "OPTIONS": {"transaction_mode": "IMMEDIATE"}}),
        "postgresql": (
            postgres.socket_url,
            {"NAME": "postgres", "USER": "postgres", "HOST": str(postgres.folder), "PORT": postgres.port},
        ),
    }[engine]
    daemon.start(outbox(url))
    run(sys.executable, "-c", DJANGO % (settings | {"ENGINE": f"django.db.backends.{engine}"}), cwd=folder)
    wait_for(lambda: published(daemon) == [1, 3])


def test_triggers_reach_the_destination_with_no_application_code(daemon, receiver, app_file):
    daemon.start(outbox(f"sqlite://{app_file}")).call("webhooks.save", projectId="forum", url=receiver.url)
    changes = """
        INSERT INTO threads (id, project_id, title) VALUES (5, 'forum', 'Broken');
        BEGIN; UPDATE threads SET title = 'Undone'; ROLLBACK;
        INSERT INTO replies VALUES (5, 1, 'Me too'), (5, 0, 'Mended');
        UPDATE threads SET title = 'Was broken'; UPDATE threads SET status = 'closed'; DELETE FROM threads;
    """
    run("sqlite3", "-cmd", ".timeout 5000", app_file, input=(EXAMPLES / "threads.sql").read_text() + changes)
    receiver.hit(6)
    kinds = ["thread.created", *(f"threads.{verb}" for verb in ("guestReply", "reply", "edit", "status", "delete"))]
    arrived = sorted((hit.event["revision"], hit.event["type"], hit.event["threadId"]) for hit in receiver.hits)
    assert arrived == [(revision, kind, 5) for revision, kind in enumerate(kinds, 1)]


def test_another_users_file_is_opened_only_once_it_is_shared(daemon, folder, app_file):
    def as_user(user, groups):
        return ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={groups}"]

    def application(value):
        run(*as_user(60001, 60001), "sqlite3", "-cmd", ".timeout 5000", app_file, f"{INSERT} ('shop', 'a', {value})")

    run("install", "-d", "-o", "60002", folder / "data")
    run("chown", "-R", "60001:60001", app_file.parent)
    run("chmod", "-R", "g+w", app_file.parent)
    application(1)
    daemon.start(outbox(f"sqlite://{app_file}"), prefix=as_user(60002, 60001), data=folder / "data")
    wait_for(lambda: "lock the application out" in daemon.log.read_text())
    assert list(app_file.parent.iterdir()) == [app_file]

    [commands] = blocks("docs/outbox.md", "SQLite", "sh")
    run("sh", "-ec", commands.replace("chgrp app", "chgrp 60001").replace("/srv/app", str(app_file.parent)))
    wait_for(lambda: published(daemon) == [1])
    application(2)
    wait_for(lambda: published(daemon) == [1, 2])
