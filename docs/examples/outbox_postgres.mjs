// Pays an order and publishes that, in one PostgreSQL transaction. Usage: outbox_postgres.mjs URL ORDER
import pg from "pg";

const [connectionString, order] = [process.argv[2], Number(process.argv[3])];
const db = new pg.Client({ connectionString });
await db.connect();
await db.query("CREATE TABLE IF NOT EXISTS payments (order_id integer PRIMARY KEY)");

try {
  await db.query("BEGIN");
  await db.query("INSERT INTO webhook_outbox (project_id, event_type, data) VALUES ($1, $2, $3)", [
    "shop",
    "order.paid",
    JSON.stringify({ order }),
  ]);
  // If the order is paid already, this fails and the event is never sent.
  await db.query("INSERT INTO payments VALUES ($1)", [order]);
  await db.query("COMMIT");
} finally {
  await db.end();
}
