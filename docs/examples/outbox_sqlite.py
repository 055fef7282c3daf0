"""Pays an order and publishes that, in one SQLite transaction. Usage: outbox_sqlite.py FILE ORDER"""

import json
import sqlite3
import sys

db, order = sqlite3.connect(sys.argv[1], isolation_level=None), int(sys.argv[2])
db.execute("CREATE TABLE IF NOT EXISTS payments (order_id INTEGER PRIMARY KEY)")

with db:
    # IMMEDIATE waits for hooklite's deletes; a transaction that reads first would fail at once.
    db.execute("BEGIN IMMEDIATE")
    db.execute(
        "INSERT INTO webhook_outbox (project_id, event_type, data) VALUES (?, ?, ?)",
        ("shop", "order.paid", json.dumps({"order": order})),
    )
    # If the order is paid already, this fails and the event is never sent.
    db.execute("INSERT INTO payments VALUES (?)", (order,))
