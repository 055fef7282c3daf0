"""What the tests of the outbox's back ends share."""

import itertools
import random
import select
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Event, Thread

import psycopg
import pymysql
from rig import BINARY, wait_for

INSERT = "INSERT INTO webhook_outbox (project_id, event_type, data) VALUES "
DISCONNECTS = (psycopg.OperationalError, pymysql.OperationalError, pymysql.InterfaceError)


def outbox(url, table="webhook_outbox"):
    return f'[[outbox]]\nurl = "{url}"\ntable = "{table}"\n'


def published(daemon):
    return [event["data"] for event in daemon.items("events.list", projectId="shop")][::-1]


def metric(daemon, name):
    lines = daemon.request("/metrics")[1].splitlines()
    return next((float(line.split()[1]) for line in lines if line.startswith(f"hooklite_outbox_{name}{{")), None)


def doctor(config):
    command = [BINARY, "doctor", "--config", config]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=60).stdout


def diagnosis(daemon):
    """What doctor says of the first outbox."""
    return next(line for line in doctor(daemon.config).splitlines() if " outbox 1 (" in line)


def check_url(folder, url):
    """What doctor says of an outbox, or else of the config that it could not load."""
    config = folder / "check.toml"
    config.write_text(f'database = "{folder}/none.db"\n{outbox(url)}')
    lines = doctor(config).splitlines()
    return next((line for line in lines if " outbox 1 (" in line), lines[0])


def relay_one(daemon, server, number):
    server.sql(f"{INSERT} ('shop', 'a', '{number}')")
    wait_for(lambda: number in published(daemon))


def write_until(stopped, connect, numbers, seed):
    """Changes the application's state and publishes that, rolling a third back. Returns how many were undone."""
    rng, undone = random.Random(seed), 0
    while not stopped.wait(0.05):
        with suppress(*DISCONNECTS), closing(connect()) as db:
            while not stopped.is_set():
                number = next(numbers)
                db.cursor().execute(f"{INSERT} ('shop', 'a', '{number}')")
                db.cursor().execute(f"INSERT INTO changes VALUES ({number})")
                time.sleep(rng.random() * 0.004)
                if rng.random() < 1 / 3:
                    db.rollback()
                    undone += 1
                else:
                    db.commit()
                time.sleep(0.003)
    return undone


def write_through_50_kills(daemon, config, connectors, restart_server, seed):
    """Writes on each connector while the daemon is killed and the server restarts. Returns how many were undone."""
    stopped, numbers, rng = Event(), itertools.count(), random.Random(seed)
    with ThreadPoolExecutor(len(connectors)) as pool:
        writers = [pool.submit(write_until, stopped, connect, numbers, n) for n, connect in enumerate(connectors)]
        try:
            for kill in range(50):
                daemon.start(config)
                if kill % 12 == 6:
                    wait_for(lambda: metric(daemon, "up") == 1)
                    restart_server(is_clean=kill == 6)
                    wait_for(lambda: metric(daemon, "up") == 1)
                time.sleep(rng.random() * 0.25)
                daemon.stop(signal.SIGKILL)
        finally:
            stopped.set()
    daemon.start(config)
    return sum(writer.result() for writer in writers)


def assert_each_is_one_event(daemon, committed, undone):
    print(f"{len(committed)} rows committed, {undone} rolled back")
    assert sorted(published(daemon)) == sorted(committed)
    assert len(committed) > 200
    assert undone > 50
    assert "WORD123" not in daemon.log.read_text()


class Proxy:
    """Passes TCP to a port on loopback. A frozen connection stays open and passes nothing."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.target = self.listener.getsockname()[1], port
        self.sockets, self.frozen, self.freezes_new, self.freezes_after = [], set(), False, None
        # Some bytes, and what to do once before they are passed on.
        self.before = None
        Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                self.sockets += [client, server]
                if not self.freezes_new:
                    Thread(target=self.carry, args=(client, server), daemon=True).start()

    def carry(self, client, server):
        with suppress(OSError, ValueError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                if client in self.frozen:
                    return
                if self.before and self.before[0] in data:
                    self.before[1]()
                    self.before = None
                (server if source is client else client).sendall(data)
                if self.freezes_after and self.freezes_after in data:
                    self.freezes_after = None
                    return
        client.close()
        server.close()

    def freeze(self):
        self.frozen.update(self.sockets)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        for each in [self.listener, *self.sockets]:
            each.close()
