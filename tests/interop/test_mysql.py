"""The outbox on a real MariaDB or MySQL."""

import re
import signal
import time
from contextlib import closing
from datetime import datetime

import pytest
from mysql_server import Mysql, initialize
from outboxes import (
    INSERT,
    Proxy,
    assert_each_is_one_event,
    check_url,
    diagnosis,
    metric,
    outbox,
    published,
    relay_one,
    write_through_50_kills,
)
from rig import BINARY, EXAMPLES, blocks, run, wait_for

ERRORS = "SELECT substring_index(error, ':', 1) FROM webhook_outbox ORDER BY id"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return initialize(tmp_path_factory.mktemp("mysql") / "data")


@pytest.fixture
def mysql(folder, pki, template):
    """With the table, and the guide's grant."""
    mysql = Mysql(folder / "mysql", pki, template)
    try:
        [grant] = blocks("docs/outbox.md", "MySQL and MariaDB", "sql")
        grant = grant.replace("'hooklite'@'localhost'", "relay@'127.0.0.1'")
        mysql.sql(run(BINARY, "outbox", "schema", "mysql") + grant)
        yield mysql
    finally:
        mysql.stop()


def is_drained(mysql):
    return not mysql.sql("SELECT 1 FROM webhook_outbox LIMIT 1")


def insert_numbers(mysql, count, data="n", table="webhook_outbox"):
    """Up to 4,096 rows, whose data may use the row's number `n`."""
    digits = "(" + " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(64)) + ")"
    numbers = f"SELECT a.d * 64 + b.d AS n FROM {digits} a, {digits} b"
    columns = f"INSERT INTO {table} (project_id, event_type, data)"
    mysql.sql(f"{columns} SELECT 'shop', 'a', {data} FROM ({numbers}) numbers WHERE n < {count} ORDER BY n")


def test_each_committed_row_is_one_event_through_50_kills_and_server_restarts(daemon, mysql):
    mysql.sql("CREATE TABLE changes (number integer)")

    def restart(is_clean):
        mysql.restart(how=signal.SIGTERM if is_clean else signal.SIGKILL)

    undone = write_through_50_kills(daemon, outbox(mysql.url()), [mysql.connect] * 4, restart, seed=5)
    wait_for(lambda: is_drained(mysql))
    assert_each_is_one_event(daemon, [number for (number,) in mysql.sql("SELECT number FROM changes")], undone)


def test_an_open_transaction_holds_nothing_up_whatever_the_servers_defaults(daemon, mysql):
    mysql.restart("--transaction-isolation=READ-UNCOMMITTED", "--autocommit=0", "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES")
    with closing(mysql.connect()) as late, closing(mysql.connect()) as undone:
        late.cursor().execute(f"""{INSERT} ('shop', 'a', '"began first"')""")
        mysql.sql(f"{INSERT} ('shop', 'a', 'it''s not \\ JSON')")
        undone.cursor().execute(f"{INSERT} ('shop', 'a', '-1')")
        # Some batches are nearly all of the table, and some are full.
        insert_numbers(mysql, 2500)
        undone.cursor().execute(f"{INSERT} ('shop', 'a', '-2')")
        daemon.start(outbox(mysql.url()))
        wait_for(lambda: (metric(daemon, "rows_total"), metric(daemon, "bad_rows_total")) == (2500, 1))
        late.commit()
    mysql.sql("UPDATE webhook_outbox SET data = '0', error = '' WHERE id = 2")
    wait_for(lambda: published(daemon) == [*range(2500), "began first", 0])
    assert "not working" not in daemon.log.read_text()


def test_an_id_that_is_used_again_is_another_event_and_a_restored_row_the_same(daemon, mysql):
    mysql.sql(f"{INSERT} ('shop', 'a', '1'); CREATE TABLE backup AS SELECT * FROM webhook_outbox")
    daemon.start(outbox(mysql.url()))
    wait_for(lambda: is_drained(mysql))
    mysql.sql("SET GLOBAL time_zone = '+09:00'")
    daemon.stop()
    daemon.start(outbox(mysql.url()))
    mysql.sql("INSERT INTO webhook_outbox SELECT * FROM backup")
    wait_for(lambda: is_drained(mysql))
    assert published(daemon) == [1]
    assert mysql.sql(f"TRUNCATE webhook_outbox; {INSERT} ('shop', 'a', '1'); SELECT last_insert_id()") == [(1,)]
    wait_for(lambda: published(daemon) == [1, 1])


def test_a_row_that_takes_a_published_rows_id_is_not_deleted_in_its_place(daemon, mysql):
    with closing(Proxy(mysql.port)) as proxy:
        proxy.before = (b"DELETE `", lambda: mysql.sql("UPDATE app.box SET uid = 'another', data = '2'"))
        mysql.sql("RENAME TABLE webhook_outbox TO box; GRANT ALL ON box TO relay@'127.0.0.1'")
        insert_numbers(mysql, 1, table="box")
        daemon.start(outbox(mysql.url(port=proxy.port), "app.box"))
        wait_for(lambda: published(daemon) == [0, 2])


def test_a_row_is_known_to_be_on_disk_before_it_is_published(daemon, mysql):
    mysql.restart("--skip-log-bin")
    mysql.sql("CREATE TRIGGER refuse BEFORE UPDATE ON webhook_outbox FOR EACH ROW SIGNAL SQLSTATE '45000'")
    mysql.sql(f"{INSERT} ('shop', 'a', '1')")
    daemon.start(outbox(mysql.url())).call("projects.create", id="shop")
    wait_for(lambda: "not working" in daemon.log.read_text())
    assert published(daemon) == []
    mysql.sql("DROP TRIGGER refuse")
    wait_for(lambda: published(daemon) == [1])


def test_any_character_set_is_converted_and_a_row_that_cannot_be_is_marked(daemon, mysql):
    tables = {
        "latin1": ("data text CHARSET latin1", "22e922", None),
        "utf16": ("data text CHARSET utf16", "002200e90022", None),
        "cp1250": ("data text CHARSET cp1250", "22e922", "223f8122"),
        "bytes": ("data blob, MODIFY uid binary(16) DEFAULT x'ff00fe'", "22c3a922", "22e922"),
        "typed": ("data json", None, None),
    }
    mysql.sql("GRANT ALL ON app.* TO relay@'127.0.0.1'; CREATE TABLE model LIKE webhook_outbox")
    for name, (column, good, bad) in tables.items():
        mysql.sql(f"CREATE TABLE {name} LIKE model; ALTER TABLE {name} MODIFY {column}")
        insert = INSERT.replace("webhook_outbox", name)
        if bad:
            mysql.sql(f"SET sql_mode = ''; {insert} ('shop', 'a', x'{bad}')")
        mysql.sql(f"{insert} ('shop', 'a', x'{good}')" if good else f"""{insert} ('shop', 'a', '"é"')""")
    mysql.sql(f"""{INSERT} ('shop', 'a', '"😀?"')""")
    daemon.start("".join(outbox(mysql.url(), table) for table in [*tables, "webhook_outbox"]))
    wait_for(lambda: sorted(published(daemon)) == ["é"] * len(tables) + ["😀?"])
    for name, (_, _, bad) in tables.items():
        wanted = [("data: it is not UTF-8",)] if bad else []
        wait_for(lambda name=name, wanted=wanted: mysql.sql(f"SELECT error FROM {name}") == wanted)


def test_oversized_rows_are_marked_without_being_read(daemon, mysql):
    mysql.sql("SET GLOBAL max_allowed_packet = 200000000")
    mysql.sql(f"{INSERT} ('shop', 'a', repeat('1', 100000000)), (repeat('é', 30000), 'a', '1')")
    insert_numbers(mysql, 12, """concat('"', repeat('x', 1000000), '"')""")
    daemon.start(outbox(mysql.url()))
    wait_for(lambda: mysql.sql(ERRORS) == [("data",), ("project_id",)])
    wait_for(lambda: metric(daemon, "rows_total") == 12)
    with open(f"/proc/{daemon.process.pid}/status") as status:
        assert int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) < 100_000


def test_an_event_has_the_true_time_in_any_zone_or_the_column_is_reported(daemon, mysql):
    mysql.sql("SET GLOBAL time_zone = '+09:00'")
    daemon.start(outbox(mysql.url()))
    relay_one(daemon, mysql, 1)
    change = "ALTER TABLE webhook_outbox MODIFY created_at"
    mysql.sql(f"{change} timestamp NOT NULL DEFAULT current_timestamp")
    relay_one(daemon, mysql, 2)
    assert diagnosis(daemon).startswith("ok")
    for column in ["datetime DEFAULT now()", "timestamp NOT NULL DEFAULT now() ON UPDATE now()"]:
        mysql.sql(f"{change} {column}")
        mysql.sql(diagnosis(daemon).split("run: ")[1])
    relay_one(daemon, mysql, 3)
    for event in daemon.items("events.list", projectId="shop"):
        assert abs(datetime.fromisoformat(event["occurredAt"]).timestamp() - time.time()) < 600

    mysql.sql(f"{change} datetime")
    mysql.sql(f"{INSERT} ('shop', 'a', '4')")
    wait_for(lambda: mysql.sql(ERRORS) == [("created_at",)])
    assert "created_at" in diagnosis(daemon)


def test_faults_of_an_empty_table_are_reported(daemon, folder, mysql):
    daemon.start(outbox(mysql.url()))
    wait_for(lambda: metric(daemon, "up") == 1)
    for privilege in ["DELETE", "SELECT", "UPDATE (error)"]:
        mysql.sql(f"REVOKE {privilege} ON webhook_outbox FROM relay@'127.0.0.1'")
        if privilege == "DELETE":
            wait_for(lambda: metric(daemon, "up") == 0)
        mysql.sql(diagnosis(daemon).split("run: ")[1])
    relay_one(daemon, mysql, 1)
    daemon.stop()

    alter = "ALTER TABLE webhook_outbox"
    for change, undo, said in [
        ("SET GLOBAL read_only = 1", "SET GLOBAL read_only = 0", "read-only"),
        ("SET GLOBAL TRANSACTION READ ONLY", "SET GLOBAL TRANSACTION READ WRITE", "READ ONLY"),
        (f"{alter} MODIFY id char(36)", f"{alter} MODIFY id bigint", "`id` must be an integer"),
        (f"{alter} DROP PRIMARY KEY", f"{alter} ADD PRIMARY KEY (id)", "the primary key"),
        (f"{alter} DROP subject", f"{alter} ADD subject text", "'subject'"),
        (f"{alter} MODIFY created_at date", f"{alter} MODIFY created_at datetime", "no instant"),
        ("RENAME TABLE webhook_outbox TO gone", "RENAME TABLE gone TO webhook_outbox", "doesn't exist"),
    ]:
        mysql.sql(change)
        assert said in check_url(folder, mysql.url()), change
        mysql.sql(undo)
    assert check_url(folder, mysql.url()).startswith("ok")


def test_no_row_is_taken_from_an_engine_that_cannot_roll_back(daemon, mysql):
    mysql.sql(f"ALTER TABLE webhook_outbox DROP INDEX unsent, ENGINE = MyISAM; {INSERT} ('shop', 'a', '1')")
    daemon.start(outbox(mysql.url())).call("projects.create", id="shop")
    wait_for(lambda: "no transactions" in daemon.log.read_text())
    assert published(daemon) == []
    mysql.sql(diagnosis(daemon).split("run: ")[1])
    wait_for(lambda: published(daemon) == [1])


def test_a_locked_table_is_waited_out(daemon, mysql):
    daemon.start(outbox(mysql.url()))
    wait_for(lambda: metric(daemon, "up") == 1)
    with closing(mysql.connect(autocommit=True)) as migration:
        migration.cursor().execute("LOCK TABLES webhook_outbox WRITE")
        migration.cursor().execute(f"{INSERT} ('shop', 'a', '2')")
        wait_for(lambda: metric(daemon, "up") == 0)
        daemon.publish(data=1)
    wait_for(lambda: published(daemon) == [1, 2])


def test_a_silent_peer_is_an_outage_and_its_connection_holds_neither_rows_nor_the_claim(daemon, mysql):
    with closing(Proxy(mysql.port)) as proxy:
        proxy.freezes_after = b"DELETE webhook_outbox"
        daemon.start(outbox(mysql.url(port=proxy.port, query="?connect_timeout=2")))
        wait_for(lambda: metric(daemon, "up") == 1)
        proxy.freezes_new = True
        relay_one(daemon, mysql, 1)
        wait_for(lambda: is_drained(mysql))
        assert "logging in timed out" in diagnosis(daemon)
        wait_for(lambda: "a query timed out" in daemon.log.read_text() and metric(daemon, "up") == 0)

        proxy.freezes_new = False
        relay_one(daemon, mysql, 2)
        assert diagnosis(daemon).startswith("ok")
        assert "another hooklite daemon" not in daemon.log.read_text()

        # The claim passes to the new connection once the old one has ended.
        [(old,)] = mysql.sql("SELECT min(id) FROM information_schema.processlist WHERE user = 'relay'")
        assert f"connection {old})" in check_url(mysql.folder, mysql.url())
        mysql.sql(f"KILL {old}")
        wait_for(lambda: re.search(rf"connection (?!{old}\))", check_url(mysql.folder, mysql.url())))


def test_a_second_daemon_takes_no_rows_until_the_first_has_gone(daemon, second, mysql):
    daemon.start(outbox(mysql.url()))
    relay_one(daemon, mysql, 0)
    second.start(outbox(f"mariadb://root@/?socket={mysql.socket}", "app.webhook_outbox"))
    wait_for(lambda: "another hooklite daemon" in second.log.read_text())
    assert diagnosis(daemon).startswith("ok")
    assert "another hooklite daemon" in diagnosis(second)
    for number in range(1, 20):
        if number == 10:
            mysql.restart()
        relay_one(daemon, mysql, number)
    assert (published(second), metric(second, "up"), metric(daemon, "up")) == ([], 0, 1)
    daemon.stop()
    relay_one(second, mysql, 20)


def test_tls_checks_the_certificate_and_the_name_unless_told_not_to(daemon, folder, pki, mysql):
    mysql.sql("ALTER USER relay@'127.0.0.1' REQUIRE SSL")
    other = folder / "other.pem"
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=other", "-keyout", folder / "other.key", "-out", other)
    for host, query, said in [
        ("localhost", "", "Access denied"),
        ("localhost", f"?ssl-ca={pki.ca}", "can be relayed"),
        ("localhost", "?ssl-mode=REQUIRED", "invalid peer certificate"),
        ("localhost", f"?ssl-ca={other}", "invalid peer certificate"),
        ("127.0.0.1", f"?ssl-mode=VERIFY_CA&ssl-ca={pki.ca}", "not valid for name"),
        ("127.0.0.1", "?sslaccept=accept_invalid_certs", "can be relayed"),
    ]:
        assert said in check_url(folder, mysql.url(host, query)), query

    mysql.sql("ALTER USER relay@'127.0.0.1' REQUIRE X509")
    assert "Access denied" in check_url(folder, mysql.url("localhost", f"?ssl-ca={pki.ca}"))
    daemon.start(outbox(mysql.url("localhost", f"?ssl-mode=REQUIRED&ssl-cert={pki.cert}&ssl-key={pki.key}")))
    relay_one(daemon, mysql, 1)


def test_a_refused_handshake_is_not_repeated_until_the_server_blocks_the_host(daemon, mysql):
    with closing(Proxy(mysql.port)) as proxy:
        daemon.start(outbox(mysql.url(port=proxy.port, query="?ssl-mode=REQUIRED")))
        wait_for(lambda: metric(daemon, "lag_seconds") > 2)
        assert "sslaccept" in daemon.log.read_text()
        assert len(proxy.sockets) == 2


def test_a_url_option_works_or_is_named(folder, mysql):
    for query in ["charset=utf8mb4&serverVersion=8.0", "parseTime=true", "ssl-mode=disabled", "connect_timeout=3&"]:
        assert check_url(folder, mysql.url(query=f"?{query}")).startswith("ok    outbox"), query
    for query in ["ssl-mode=WORD123", "ssl-ca=none.pem", "ssl-cert=none.pem", "ssl-key=a", "connect_timeout=x", "a=1"]:
        said = check_url(folder, mysql.url(query=f"?{query}"))
        assert f"`{query.split('=')[0]}`" in said
        assert "WORD123" not in said
    assert "Access denied" in check_url(folder, mysql.url().replace("WORD123", "WRONG"))
    assert "names no database" in check_url(folder, mysql.url().removesuffix("/app"))


LARAVEL = r"""<?php
require 'Illuminate/Database/autoload.php';
use Illuminate\Support\Facades\{DB, Facade};
$manager = new Illuminate\Database\Capsule\Manager;
$manager->addConnection(['driver' => 'mysql', 'unix_socket' => $argv[1], 'database' => 'app', 'username' => 'root',
    'charset' => 'utf8mb4', 'strict' => true, 'timezone' => '+09:00']);
Facade::setFacadeApplication(['db' => $manager->getDatabaseManager()]);
$migration = require $argv[2];
$migration->down();
$migration->up();
foreach (['commit', 'rollBack', 'commit'] as $end) {
    DB::beginTransaction();
    %s
    DB::$end();
}
"""


def test_the_laravel_migration(daemon, folder, mysql):
    example = EXAMPLES / "outbox_laravel.php"
    insert = "\n".join(re.findall(r"^//     (.*)", example.read_text(), re.M))
    (folder / "migrate.php").write_text(LARAVEL % insert)
    run("php", folder / "migrate.php", mysql.socket, example)
    daemon.start(outbox(mysql.url()))
    wait_for(lambda: is_drained(mysql))
    assert published(daemon) == [{"order": 1042}] * 2
    assert diagnosis(daemon).startswith("ok")
