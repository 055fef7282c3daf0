//! A connection as the queries see it, and how our types are stored.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row};
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};

use crate::model::{Canceller, DeliveryId, DeliveryState, DisabledReason, EndpointId, EndpointKind, Envelope, EventId};
use crate::model::{Fault, GrantKind, KeyId, NotificationKind, Reason, Role, Scope, Serial, SteadyTime, TenantId};
use crate::model::{Period, Template, Time, TokenHash, name_of};
use crate::{Code, Error, Result};

/// The database, for reading.
#[derive(Clone, Copy)]
pub struct Db<'c>(&'c Connection);

impl<'c> Db<'c> {
    pub(super) fn new(connection: &'c Connection) -> Self {
        Self(connection)
    }

    pub(super) fn connection(self) -> &'c Connection {
        self.0
    }

    pub(super) fn run(self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn one<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.0.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    pub(super) fn all<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    /// For a query that always has a row.
    pub(super) fn row<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        Ok(self.0.prepare_cached(sql)?.query_row(params, read)?)
    }

    pub(super) fn value<T: FromSql>(self, sql: &str, params: impl Params) -> Result<T> {
        self.row(sql, params, |row| row.get(0))
    }

    pub(super) fn column<T: FromSql>(self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.get(0))
    }
}

/// These messages are logged, so they hold SQLite's words for the kind of failure and never a value.
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let is_damage = error.sqlite_error_code().is_none_or(|code| code == ErrorCode::DatabaseCorrupt);
        let explained = Code::Unavailable.error(match error.sqlite_error() {
            Some(failure) => match failure.code {
                ErrorCode::DiskFull => "the disk is full, so nothing was stored; free some space and try again".into(),
                ErrorCode::DatabaseBusy => "another process has locked the database; try again".into(),
                ErrorCode::SystemIoFailure => {
                    format!("a read or write failed; the disk may be full or faulty ({failure})")
                }
                ErrorCode::DatabaseCorrupt => "the database is damaged; run `hooklite doctor`".into(),
                ErrorCode::NotADatabase => "the file is not a hooklite database".into(),
                _ => format!("the database refused ({failure})"),
            },
            None => "the database holds a row that this version cannot read; run `hooklite doctor`".to_owned(),
        });
        Self { is_damage, ..explained }
    }
}

macro_rules! stored_as_inner {
    ($($name:ident),*) => {$(
        impl ToSql for $name {
            fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                self.0.to_sql(to)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                FromSql::column_result(value).map(Self)
            }
        }
    )*};
}

stored_as_inner!(Time, SteadyTime, Period, Serial, EndpointId, DeliveryId, KeyId, EventId, TokenHash);

macro_rules! stored_by_name {
    ($($name:ident),*) => {$(
        impl ToSql for $name {
            fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                name_of(self).to_sql(to)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                let name = value.as_str()?.into_deserializer();
                Self::deserialize(name).map_err(|_: serde::de::value::Error| FromSqlError::InvalidType)
            }
        }
    )*};
}

stored_by_name!(
    Canceller,
    DeliveryState,
    DisabledReason,
    EndpointKind,
    Envelope,
    Fault,
    GrantKind,
    NotificationKind,
    Reason,
    Role
);

impl ToSql for TenantId {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.as_str().to_sql(to)
    }
}

impl FromSql for TenantId {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        String::column_result(value)?.try_into().map_err(|_| FromSqlError::InvalidType)
    }
}

impl FromSql for Template {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str().map(Self::new)
    }
}

/// A value kept as JSON text.
pub(super) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?
            .to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(|_| FromSqlError::InvalidType)
    }
}

impl Scope {
    /// The `project` and `workspace` columns of a row that this scope owns; at most one is set.
    pub(super) fn columns(self) -> (Option<Serial>, Option<Serial>) {
        (self.project(), self.workspace().filter(|_| self.project().is_none()))
    }

    /// The condition that a row lies within this scope, and the value for the `?1` in it.
    pub(super) fn within(self, of_workspace: &'static str, of_project: &'static str) -> (&'static str, Option<Serial>) {
        match self {
            Self::Instance => ("?1 IS NULL", None),
            Self::Workspace(workspace) => (of_workspace, Some(workspace)),
            Self::Project { project, .. } => (of_project, Some(project)),
        }
    }
}
