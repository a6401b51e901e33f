//! A thin layer over sqlx that binds and reads our types.

use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::trace::Span;
use sandur_storage::Location;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::{Any, Decode, Encode, Row as _, Type};

use super::Id;
use super::connection::Statement;
use super::pool::{Pool, Session};

/// Only constant text is SQL; everything else is a parameter.
pub(super) fn sql(text: &'static str) -> Sql {
    Sql { statement: Ok(sqlx::query(text)), text }
}

pub(super) struct Sql {
    statement: Result<Statement>,
    text: &'static str,
}

pub(super) fn span_of(text: &'static str) -> Span {
    let span = Span::client(text.split_ascii_whitespace().next().unwrap_or_default());
    span.set_text("db.query.text", text);
    span
}

/// Where a statement runs.
pub(super) enum On<'a> {
    Pool(&'a Pool),
    Transaction(&'a mut Session),
}

impl<'a> From<&'a Pool> for On<'a> {
    fn from(pool: &'a Pool) -> Self {
        Self::Pool(pool)
    }
}

impl<'a> From<&'a mut Session> for On<'a> {
    fn from(session: &'a mut Session) -> Self {
        Self::Transaction(session)
    }
}

impl Sql {
    pub fn bind<'t>(self, value: impl Encode<'t, Any> + Type<Any>) -> Self {
        Self { statement: self.statement.map(|query| query.bind(value)), text: self.text }
    }

    pub fn id(self, id: Id) -> Self {
        self.bind(id.to_string())
    }

    pub fn optional_id(self, id: Option<Id>) -> Self {
        self.bind(id.map(|id| id.to_string()))
    }

    pub fn json(self, value: &impl Serialize) -> Self {
        self.optional_json(Some(value))
    }

    pub fn optional_json(self, value: Option<&impl Serialize>) -> Self {
        match value.map(serde_json::to_string).transpose() {
            Ok(text) => self.bind(text),
            Err(error) => Self { statement: Err(Error::internal(error)), text: self.text },
        }
    }

    /// The number of rows changed.
    pub async fn run(self, on: impl Into<On<'_>>) -> Result<u64> {
        let span = span_of(self.text);
        let statement = self.statement?;
        let on = on.into();
        let changed = match on {
            On::Pool(pool) => pool.session().await?.execute(statement).await,
            On::Transaction(session) => session.execute(statement).await,
        };
        span.set_outcome(&changed);
        changed
    }

    pub async fn all<T>(self, on: impl Into<On<'_>>, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        let span = span_of(self.text);
        let statement = self.statement?;
        let on = on.into();
        let rows = match on {
            On::Pool(pool) => pool.session().await?.fetch(statement).await,
            On::Transaction(session) => session.fetch(statement).await,
        };
        span.set_outcome(&rows);
        rows?.into_iter().map(|row| read(&Row(row))).collect()
    }

    /// Runs the statement to its end, so that a write with `RETURNING` is complete on SQLite too.
    pub async fn optional<T>(
        self,
        on: impl Into<On<'_>>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(on, read).await?.pop())
    }
}

pub(super) struct Row(AnyRow);

impl Row {
    pub fn get<'r, T: Decode<'r, Any> + Type<Any>>(&'r self, column: &str) -> Result<T> {
        self.0.try_get(column).map_err(Error::internal)
    }

    pub fn id(&self, column: &str) -> Result<Id> {
        self.get::<&str>(column)?.parse().map_err(Error::internal)
    }

    pub fn optional_id(&self, column: &str) -> Result<Option<Id>> {
        self.get::<Option<String>>(column)?.map(|id| id.parse().map_err(Error::internal)).transpose()
    }

    /// Which element of a list the row is for, from 0, in a query `WITH ORDINALITY`.
    pub fn position(&self) -> Result<usize> {
        usize::try_from(self.get::<i64>("ordinality")? - 1).map_err(Error::internal)
    }

    pub fn location(&self, column: &str) -> Result<Location> {
        Location::parse(&self.get::<String>(column)?).map_err(Error::internal)
    }

    /// SQL's NULL reads as JSON's.
    pub fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(self.get::<Option<&str>>(column)?.unwrap_or("null"))
            .map_err(|error| Error::internal(format_args!("The stored column {column} is damaged: {error}")))
    }
}

/// For a delete: a broken foreign key means that something still refers to the row.
pub(super) fn unless_in_use(deleted: Result<u64>, in_use: impl FnOnce() -> Error) -> Result<u64> {
    deleted.map_err(|error| if error.kind() == ErrorKind::NotFound { in_use() } else { error })
}
