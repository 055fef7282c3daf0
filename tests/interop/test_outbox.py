"""The outbox on a real PostgreSQL and a real SQLite file, and the guide's examples."""

import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from outboxes import (
    INSERT,
    Proxy,
    assert_each_is_one_event,
    check_url,
    diagnosis,
    doctor,
    metric,
    outbox,
    published,
    relay_one,
    write_through_50_kills,
)
from rig import BINARY, EXAMPLES, ROOT, blocks, free_port, is_listening, run, wait_for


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

    def restart(is_clean):
        pg_outbox.control("restart", "-m", "fast" if is_clean else "immediate")

    query("CREATE TABLE changes (number integer)")
    config = outbox(pg_outbox.url()) + outbox(f"sqlite://{app_file}")
    undone = write_through_50_kills(daemon, config, connectors * 3, restart, seed=4)
    wait_for(lambda: not query("SELECT 1 FROM webhook_outbox"))
    assert_each_is_one_event(daemon, query("SELECT number FROM changes"), undone)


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
    report = doctor(daemon.config)
    assert "FAIL  outbox 4" in report
    assert "ok    outbox 2" in report
    assert "WORD123" not in report + daemon.log.read_text()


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
    [insert] = blocks("docs/outbox.md", "Setting up", "sql")
    if engine == "sqlite3":
        run("sqlite3", "-cmd", ".timeout 5000", folder / "app.db", insert)
    else:
        postgres.sql(insert)
    wait_for(lambda: published(daemon) == [1, 3, {"order": 1042}])
    assert diagnosis(daemon).startswith("ok")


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


@pytest.fixture
def proxy(pg_outbox):
    with closing(Proxy(pg_outbox.port)) as proxy:
        proxy.url = pg_outbox.url("127.0.0.1").replace(str(pg_outbox.port), str(proxy.port))
        yield proxy


def test_a_stopped_backend_is_replaced(daemon, pg_outbox):
    daemon.start(outbox(pg_outbox.url()))
    relay_one(daemon, pg_outbox, 1)
    wait_for(lambda: metric(daemon, "rows_total") == 1)
    [(backend,)] = pg_outbox.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'hooklite'")
    os.kill(backend, signal.SIGSTOP)
    try:
        relay_one(daemon, pg_outbox, 2)
        assert "timed out" in daemon.log.read_text()
        assert diagnosis(daemon).startswith("ok")
    finally:
        os.kill(backend, signal.SIGCONT)


def test_a_proxy_that_passes_nothing_is_an_outage(daemon, pg_outbox, proxy):
    daemon.start(outbox(proxy.url))
    relay_one(daemon, pg_outbox, 1)
    proxy.freezes_new = True
    proxy.freeze()
    wait_for(lambda: metric(daemon, "up") == 0)
    assert metric(daemon, "lag_seconds") > 5
    assert "logging in timed out" in diagnosis(daemon)
    proxy.freezes_new = False
    relay_one(daemon, pg_outbox, 2)
    wait_for(lambda: metric(daemon, "up") == 1 and metric(daemon, "lag_seconds") < 1)


def test_a_connection_that_freezes_during_a_delete_holds_no_row(daemon, pg_outbox, proxy):
    proxy.freezes_after = b"DELETE FROM"
    daemon.start(outbox(proxy.url))
    relay_one(daemon, pg_outbox, 1)
    wait_for(lambda: not pg_outbox.sql("SELECT 1 FROM webhook_outbox"))
    relay_one(daemon, pg_outbox, 2)
    assert published(daemon) == [1, 2]


def test_a_silent_host_is_passed_over_and_a_long_wait_for_it_shows(daemon, pg_outbox, proxy):
    proxy.freezes_new = True
    silent = f"127.0.0.1:{proxy.port},"
    daemon.start(outbox(pg_outbox.url(silent * 3 + "127.0.0.1")))
    # The relay is still trying the hosts, so it is not the one that logs this.
    wait_for(lambda: "connecting timed out" in daemon.log.read_text())
    assert metric(daemon, "up") == 0
    relay_one(daemon, pg_outbox, 1)


def test_row_level_security_that_hides_rows_is_reported(daemon, folder, pg_outbox):
    daemon.start(outbox(pg_outbox.url()))
    relay_one(daemon, pg_outbox, 1)
    wait_for(lambda: metric(daemon, "rows_total") == 1)
    pg_outbox.sql(f"ALTER TABLE webhook_outbox ENABLE ROW LEVEL SECURITY; {INSERT} ('shop', 'a', '2')")
    wait_for(lambda: metric(daemon, "up") == 0)
    pg_outbox.sql(diagnosis(daemon).split("run: ")[1])
    wait_for(lambda: published(daemon) == [1, 2] and metric(daemon, "up") == 1)

    pg_outbox.sql("CREATE POLICY p ON webhook_outbox AS RESTRICTIVE USING (false)")
    assert "restrictive" in diagnosis(daemon)
    pg_outbox.sql("DROP POLICY hooklite_relay ON webhook_outbox")
    tenant = "current_setting('app.tenant', true)"
    policies = {
        "USING (true)": True,
        "USING (current_user = 'relay')": True,
        "USING (project_id = 'shop')": True,
        f"USING ({tenant} IS NULL OR project_id = {tenant})": True,
        "USING (false)": False,
        "TO postgres USING (true)": False,
        "FOR SELECT USING (true)": False,
        "FOR INSERT WITH CHECK (true)": False,
        f"USING (project_id = {tenant})": False,
    }
    for policy, works in policies.items():
        pg_outbox.sql(f"DROP POLICY p ON webhook_outbox; CREATE POLICY p ON webhook_outbox {policy}")
        assert ("can be relayed" if works else "CREATE POLICY") in diagnosis(daemon), policy


def test_faults_of_an_empty_table_are_reported(daemon, pg_outbox):
    daemon.start(outbox(pg_outbox.url()))
    wait_for(lambda: metric(daemon, "up") == 1)
    pg_outbox.sql("REVOKE DELETE ON webhook_outbox FROM relay")
    wait_for(lambda: metric(daemon, "up") == 0)
    pg_outbox.sql(diagnosis(daemon).split("run: ")[1])
    pg_outbox.sql("ALTER TABLE webhook_outbox ALTER created_at TYPE timestamp")
    # Each is at UTC for half of the year.
    for zone in ("Europe/London", "Atlantic/Azores"):
        pg_outbox.sql(f"ALTER ROLE relay SET timezone = '{zone}'")
        assert "run: " in diagnosis(daemon)
    pg_outbox.sql(diagnosis(daemon).split("run: ")[1])
    assert diagnosis(daemon).startswith("ok")
    pg_outbox.sql("ALTER ROLE relay SET default_transaction_read_only = on")
    assert "read-only" in diagnosis(daemon)


def test_a_second_daemon_takes_no_rows_until_the_first_has_gone(daemon, second, pg_outbox):
    daemon.start(outbox(pg_outbox.url()))
    relay_one(daemon, pg_outbox, 0)
    second.start(outbox(pg_outbox.socket_url, "public.webhook_outbox"))
    wait_for(lambda: "another hooklite daemon" in second.log.read_text())
    assert diagnosis(daemon).startswith("ok")
    assert "another hooklite daemon" in diagnosis(second)
    for number in range(1, 30):
        if number == 10:
            pg_outbox.control("restart")
        relay_one(daemon, pg_outbox, number)
    assert (published(second), metric(second, "up"), metric(daemon, "up")) == ([], 0, 1)
    daemon.stop()
    relay_one(second, pg_outbox, 30)


@pytest.fixture(params=["transaction 1", "transaction 5", "session 5"])
def pooler(request, pg_outbox):
    """The URL of a pgbouncer with this mode and size of pool."""
    mode, size = request.param.split()
    folder, port = pg_outbox.folder, free_port()
    (folder / "users").write_text(f'"relay" "{pg_outbox.PASSWORD}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={pg_outbox.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {folder}/users\n"
        f"pool_mode = {mode}\ndefault_pool_size = {size}\n"
    )
    with subprocess.Popen(["/usr/sbin/pgbouncer", "-q", folder / "pgbouncer.ini"], user="postgres") as process:
        wait_for(lambda: is_listening(port))
        yield pg_outbox.url("127.0.0.1", "?pgbouncer=true").replace(str(pg_outbox.port), str(port))
        process.kill()


def test_behind_a_pooler_one_daemon_works_and_two_both_report(daemon, second, pg_outbox, pooler):
    for number in (1, 2):
        daemon.stop(signal.SIGKILL)
        daemon.start(outbox(pooler))
        relay_one(daemon, pg_outbox, number)
        wait_for(lambda: metric(daemon, "up") == 1)
    assert diagnosis(daemon).startswith("ok")
    assert not pg_outbox.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'")

    second.start(outbox(pooler))
    for each in (second, daemon):
        wait_for(lambda each=each: "another hooklite daemon" in each.log.read_text() and metric(each, "up") == 0)
        wait_for(lambda each=each: "another hooklite daemon" in diagnosis(each))
    for number in range(3, 20):
        relay_one(daemon, pg_outbox, number)
    second.stop()
    wait_for(lambda: metric(daemon, "up") == 1)


@pytest.mark.parametrize(
    ("encoding", "bad", "good"), [("SQL_ASCII", r"\xe9", r"\xc3\xa9"), ("WIN1252", r"\x81", r"\xe9")]
)
def test_a_row_that_cannot_be_utf8_is_marked_and_the_rest_go(daemon, postgres, encoding, bad, good):
    postgres.connect(autocommit=True).execute(
        f"CREATE DATABASE old ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
    ).connection.close()
    with postgres.connect(dbname="old", autocommit=True, client_encoding="UTF8") as db:
        db.execute(run(BINARY, "outbox", "schema", "postgres") + "ALTER TABLE webhook_outbox ALTER uid TYPE text")
        rows = f"""('shop', 'a', '1'), ('shop', 'a', E'"{bad}"'), (E'{bad}', 'a', '2'), ('shop', 'a', E'"{good}"')"""
        db.execute(INSERT + rows)
        daemon.start(outbox(postgres.socket_url.replace("/postgres?", "/old?")))
        wait_for(lambda: published(daemon) == [1, "é"])
        columns = "SELECT split_part(error, ':', 1) FROM webhook_outbox ORDER BY id"
        wait_for(lambda: db.execute(columns).fetchall() == [("data",), ("project_id",)])


def test_certificates_are_judged_as_libpq_judges_them(folder, pki, pg_outbox):
    certificate, key = pg_outbox.folder / "cert.pem", pg_outbox.folder / "key.pem"
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=localhost", "-keyout", key, "-out", certificate)
    new = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=relay", "-addext", "basicConstraints=CA:FALSE"]
    run(*new, "-CA", pki.ca, "-CAkey", folder / "ca.key", "-keyout", folder / "me.key", "-out", folder / "me.pem")
    with (pg_outbox.folder / "data/postgresql.auto.conf").open("a") as settings:
        settings.write(f"ssl_ca_file='{pki.ca}'\n")
    pg_outbox.control("restart")

    def verdicts(host, query):
        url = pg_outbox.url(host, query)
        libpq = subprocess.run([pg_outbox.programs / "psql", url, "-c", ""], capture_output=True, check=False)
        return libpq.returncode == 0, check_url(folder, url).startswith("ok")

    for host, mode, root in itertools.product(
        ["localhost", "127.0.0.1"], ["require", "verify-ca", "verify-full"], [certificate, pki.ca]
    ):
        works = root == certificate and (host == "localhost" or mode != "verify-full")
        assert verdicts(host, f"?sslmode={mode}&sslrootcert={root}") == (works, works), (host, mode, root)

    (pg_outbox.folder / "data/pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 cert\n")
    pg_outbox.control("restart")
    query = f"?sslmode=verify-full&sslrootcert={certificate}"
    assert verdicts("localhost", query) == (False, False)
    assert verdicts("localhost", f"{query}&sslcert={folder}/me.pem&sslkey={folder}/me.key") == (True, True)


def test_sslrootcert_replaces_the_other_roots(daemon, folder, pg_outbox):
    other = folder / "other.pem"
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=other", "-keyout", folder / "other.key", "-out", other)
    daemon.start(outbox(pg_outbox.url(query=f"?sslmode=verify-full&sslrootcert={other}")))
    assert "certificate" in diagnosis(daemon)


def test_a_url_option_works_or_is_named(folder, pg_outbox):
    working = ["pgbouncer=true&connection_limit=1", "schema=public", "gssencmode=disable", "sslmode=allow"]
    for query in [*working, "target_session_attrs=primary", "connect_timeout=3&keepalives_count=2", "user=relay&"]:
        assert check_url(folder, pg_outbox.url(query=f"?{query}")).startswith("ok    outbox"), query
    refused = ["gssencmode=require", "target_session_attrs=standby", "sslmode=WORD123", "sslcert=none.pem"]
    for query in [*refused, "sslpassword=WORD123", "keepalives=WORD123", "port=x", "sslrootcert=none.pem", "what=1"]:
        said = check_url(folder, pg_outbox.url(query=f"?{query}"))
        assert f"`{query.split('=')[0]}`" in said
        assert "WORD123" not in said
    assert "WORD123" not in check_url(folder, "postgres://relay:12?WORD123=x@localhost/postgres")
    assert "word123" not in check_url(folder, "postgres://relay:p@ss?word123=x@localhost/postgres")

    pg_outbox.sql(
        'CREATE SCHEMA "App"; GRANT USAGE ON SCHEMA "App" TO relay; ALTER TABLE webhook_outbox SET SCHEMA "App"'
    )
    assert check_url(folder, pg_outbox.url(query="?schema=App")).startswith("ok")
    assert "does not exist" in check_url(folder, pg_outbox.url())
