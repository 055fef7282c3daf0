//! Faults of a PostgreSQL table that reading it does not show.

use super::session::Session;
use crate::Result;
use crate::outbox::{TableName, row, unavailable};

/// What the relay does to the table, each with its letter in `pg_policy`.
const COMMANDS: [(&str, &str); 3] = [("SELECT", "r"), ("DELETE", "d"), ("UPDATE", "w")];

pub fn fault(session: &mut Session, table: &TableName) -> Result<Option<String>> {
    let found = session.query(&format!(
        "SELECT quote_ident(current_user) AS role,
                current_setting('transaction_read_only') = 'on' AS is_read_only,
                has_table_privilege('{table}', 'DELETE') AND has_column_privilege('{table}', 'error', 'UPDATE') AS may_write,
                row_security_active('{table}') AS has_row_security,
                extract(timezone FROM now()) = 0 AND extract(timezone FROM now() - interval '6 months') = 0 AS is_in_utc"
    ))?;
    let found = found.first().ok_or_else(|| unavailable("the server did not describe the table"))?;
    let is = |name: &str| found.get(name) == Some("t");
    let role = found.get("role").unwrap_or_default();
    if is("is_read_only") {
        // After a failover, a new connection may find the new primary.
        session.is_broken = true;
        return Err(unavailable("the connection is read-only, as to a standby, so rows cannot be deleted"));
    }
    if !is("may_write") {
        return Ok(Some(format!("permission denied; run: GRANT SELECT, DELETE, UPDATE (error) ON {table} TO {role};")));
    }
    if is("has_row_security")
        && let Some(fault) = policy_fault(session, table, role)?
    {
        return Ok(Some(fault));
    }
    column_fault(session, table, is("is_in_utc"))
}

fn policy_fault(session: &mut Session, table: &TableName, role: &str) -> Result<Option<String>> {
    let policies = session.query(&format!(
        r"SELECT quote_ident(polname) AS name, polcmd, polpermissive, condition,
                 strpos(CAST(polqual AS text), '{{VAR ') > 0 AS reads_columns,
                 EXISTS (SELECT FROM regexp_matches(condition, $$current_setting\('([^']+)'$$, 'g') AS setting
                         WHERE coalesce(current_setting(setting[1], true), '') = '') AS lacks_setting
          FROM pg_policy, pg_get_expr(polqual, polrelid) AS condition
          WHERE polrelid = CAST('{table}' AS regclass) AND polqual IS NOT NULL
            AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)"
    ))?;
    let mut allowed = Vec::new();
    for policy in &policies {
        let is = |name: &str| policy.get(name) == Some("t");
        let letter = policy.get("polcmd").unwrap_or_default();
        // A policy that picks rows by their columns is taken to be meant. One that picks them by a
        // setting of the application's, or by the user, must let a row of nulls through.
        let picks_by_columns = is("reads_columns") && !is("lacks_setting");
        let passes = picks_by_columns || passes_blank_row(session, table, policy.get("condition").unwrap_or_default())?;
        if passes && is("polpermissive") {
            allowed.push(letter);
        } else if !passes && !is("polpermissive") {
            let name = policy.get("name").unwrap_or_default();
            return Ok(Some(format!(
                "row-level security hides rows from {role}; limit the restrictive policy to the application's \
                 role: ALTER POLICY {name} ON {table} TO ...;"
            )));
        }
    }
    let denied = COMMANDS.into_iter().find(|(_, letter)| !allowed.contains(letter) && !allowed.contains(&"*"));
    Ok(denied.map(|(command, _)| {
        format!(
            "row-level security lets {role} {command} no row; run: \
             CREATE POLICY hooklite_relay ON {table} TO {role} USING (true);"
        )
    }))
}

fn passes_blank_row(session: &mut Session, table: &TableName, condition: &str) -> Result<bool> {
    let alias = table.without_schema();
    let passes =
        session.value(&format!("SELECT ({condition}) FROM (SELECT (CAST(NULL AS {table})).*) AS \"{alias}\""))?;
    Ok(passes.as_deref() == Some("t"))
}

fn column_fault(session: &mut Session, table: &TableName, is_in_utc: bool) -> Result<Option<String>> {
    let columns = session.query(&format!(
        "SELECT attname, format_type(atttypid, NULL) AS type, attnotnull, lower(pg_get_expr(adbin, adrelid)) AS fallback
         FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
         WHERE attrelid = CAST('{table}' AS regclass) AND attname IN ('id', 'created_at')"
    ))?;
    for column in &columns {
        let kind = column.get("type").unwrap_or_default();
        let default = column.get("fallback").unwrap_or_default();
        if column.get("attname") == Some("id") {
            if matches!(kind, "uuid" | "text" | "character varying" | "character") {
                return Ok(Some(format!("the column `id` is {kind}; it must be an integer")));
            }
            let null_id = format!("SELECT 1 FROM {table} WHERE id IS NULL AND {} LIMIT 1", row::IS_WAITING);
            if column.get("attnotnull") == Some("f") && session.value(&null_id)?.is_some() {
                return Ok(Some("the column `id` is null in a row; make it an identity column".to_owned()));
            }
            continue;
        }
        let make_exact = format!("run: ALTER TABLE {table} ALTER created_at TYPE timestamptz;");
        if kind == "date" || kind.starts_with("time ") || kind == "interval" {
            return Ok(Some(format!("the column `created_at` is {kind}, which is no instant; make it timestamptz")));
        }
        let is_local = kind == "timestamp without time zone" && !default.is_empty() && !default.contains("utc");
        if is_local && !is_in_utc {
            return Ok(Some(format!(
                "the default of `created_at` is local time, which would be read as UTC; {make_exact}"
            )));
        }
    }
    Ok(None)
}
