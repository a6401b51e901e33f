//! Says what an import would bring in, from metadata alone, and remembers exactly that for the run.

use futures::future::join_all;
use sandur_catalog::remote::NOT_ICEBERG;
use sandur_catalog::shortcuts::Format;
use sandur_convert::rules::Note;
use sandur_core::clock::{DAY_MS, now_ms};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::Identifier;
use sandur_state::access::Call;
use sandur_state::{Id, ResultForm};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::limits::Size;
use super::pick::{Pick, Place};
use super::source::{Origin, Source, SourceReader, SourceTable, Version};
use super::{Import, Imports, Mode, to_json};

const REVIEW_LIFETIME_MS: i64 = 7 * DAY_MS;
const CONCURRENT_OPENS: usize = 4;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ImportReviewRequest)]
pub struct ReviewRequest {
    tables: Vec<Pick>,
    /// What the refusals and notes are for.
    #[serde(default)]
    mode: Mode,
}

/// What a run needs of a review. Every later release must read this form.
#[derive(Serialize, Deserialize)]
pub struct StoredReview {
    pub mode: Mode,
    pub tables: Vec<StoredTable>,
    pub views: Vec<StoredView>,
    /// The id of its caller, and the [`Review`] that they got. One that 0.1.0 made has neither.
    #[serde(default)]
    pub reviewer: Option<String>,
    #[serde(default)]
    pub shown: Value,
}

#[derive(Serialize, Deserialize)]
pub struct StoredTable {
    pub place: Place,
    pub source: Source,
    #[serde(with = "ResultForm")]
    pub found: Result<(Version, Size)>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredView {
    pub place: Place,
    pub source: Identifier,
    /// Its metadata file.
    #[serde(with = "ResultForm")]
    pub found: Result<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ImportReview)]
pub struct Review {
    #[schema(value_type = String)]
    pub review_id: Id,
    pub mode: Mode,
    pub tables: Vec<ReviewedTable>,
    /// Those in the namespaces that were picked. Only `register` takes them.
    pub views: Vec<ReviewedView>,
    /// What those namespaces list, but their catalog says is no Iceberg table. A run leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_iceberg: Vec<Origin>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ReviewedTable {
    pub name: String,
    pub source: Origin,
    /// Absent if the table is refused.
    #[serde(flatten)]
    pub contents: Option<Contents>,
    pub refusal: Option<Refusal>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ReviewedContents)]
pub struct Contents {
    pub format: Format,
    /// Iceberg's snapshot id, or Delta's version.
    pub snapshot_id: Option<String>,
    pub data_files: u64,
    pub bytes: u64,
    pub rows: u64,
    /// Delete files remove some of `rows`.
    pub rows_are_upper_bound: bool,
    pub columns: Vec<Column>,
    /// What won't carry over, and what to watch out for.
    pub notes: Vec<Note>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ReviewedColumn)]
pub struct Column {
    pub name: String,
    pub r#type: String,
    pub required: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ReviewedView {
    pub name: String,
    pub source: Origin,
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportRefusal)]
pub struct Refusal {
    pub code: String,
    pub details: String,
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        Self { code: sandur_catalog::convert::code_of(error).to_owned(), details: error.message().to_owned() }
    }
}

impl Imports {
    pub async fn review(
        &self,
        call: &Call,
        warehouse: &str,
        name: &str,
        request: ReviewRequest,
    ) -> Result<Review> {
        let import = self.find(call, warehouse, name).await?;
        let reader = SourceReader::new(self, call, &import)?;
        let mode = request.mode;
        ensure!(!request.tables.is_empty(), "`tables` is empty");
        let picked = reader.expand_all(request.tables).await?;
        let mut staying = self.members(&import).await?;
        staying.retain(|held| picked.tables.iter().all(|(_, it)| it.origin != held.member.source.origin));
        let mut total = staying.iter().fold(Size::default(), |total, held| total + held.member.size);

        let mut review = Review {
            review_id: Id::generate(),
            mode,
            tables: Vec::new(),
            views: Vec::new(),
            not_iceberg: Vec::new(),
        };
        let mut stored = StoredReview {
            mode,
            tables: Vec::new(),
            views: Vec::new(),
            reviewer: Some(call.caller.id.clone()),
            shown: Value::Null,
        };
        for batch in picked.tables.chunks(CONCURRENT_OPENS) {
            let opens: Vec<_> = batch.iter().map(|(_, source)| reader.open(source, mode, None)).collect();
            for ((place, source), opened) in batch.iter().cloned().zip(join_all(opens).await) {
                let is_not_iceberg = opened.as_ref().is_err_and(|error| error.code() == Some(NOT_ICEBERG));
                if is_not_iceberg && !picked.named.contains(&source.origin) {
                    review.not_iceberg.push(source.origin);
                    continue;
                }
                let examined =
                    reader.examine(opened, mode, total).await.map_err(|error| explained(&import, error));
                let found = examined.as_ref().map(|(found, _)| found.clone()).map_err(Error::clone);
                total = found.as_ref().map_or(total, |(_, size)| total + *size);
                review.tables.push(ReviewedTable {
                    name: place.name.clone(),
                    source: source.origin.clone(),
                    refusal: found.as_ref().err().map(Refusal::from),
                    contents: examined.ok().map(|(_, contents)| contents),
                });
                stored.tables.push(StoredTable { place, source, found });
            }
        }
        for (place, source, failure) in picked.views {
            let found = match failure {
                Some(error) => Err(error),
                None => reader.open_view(&source).await.map(|(_, file)| file),
            };
            let name = place.name.clone();
            let refusal = found.as_ref().err().map(Refusal::from);
            review.views.push(ReviewedView { name, source: Origin::Catalog(source.clone()), refusal });
            stored.views.push(StoredView { place, source, found });
        }
        stored.shown = to_json(&review)?;
        let mut tx = self.db.begin().await?;
        tx.insert_import_review(import.stored.id, review.review_id, &stored, now_ms() - REVIEW_LIFETIME_MS)
            .await?;
        tx.commit_with(call.receipt(), review).await
    }

    /// A review as it was answered. It was made with its caller's grants, so only they and administrators see it.
    pub async fn show_review(&self, call: &Call, warehouse: &str, name: &str, id: Id) -> Result<Review> {
        let import = self.find(call, warehouse, name).await?;
        let stored: Option<StoredReview> = self.db.import_review(import.stored.id, id).await?;
        match stored {
            Some(stored) if stored.reviewer.as_ref() == Some(&call.caller.id) || call.caller.is_admin => {
                serde_json::from_value::<Option<Review>>(stored.shown)
                    .map_err(Error::internal)?
                    .ok_or_else(|| absent_review(id))
            }
            Some(_) => Err(absent_review(id).into_denial()),
            None => Err(absent_review(id)),
        }
    }
}

pub(super) fn absent_review(id: Id) -> Error {
    Error::new(ErrorKind::NotFound, format!("Review does not exist: {id}"))
}

/// `extra-roots` help only for files that the connection reaches.
fn explained(import: &Import, error: Error) -> Error {
    match error.code() {
        Some("path-outside-table") => {
            let url = &import.connection.settings.url;
            Error::refused(
                "path-outside-table",
                format!("{error}. The import's connection reaches only {url}"),
            )
        }
        _ => error,
    }
}

impl SourceReader<'_> {
    async fn examine(
        &self,
        opened: Result<SourceTable>,
        mode: Mode,
        others: Size,
    ) -> Result<((Version, Size), Contents)> {
        let opened = opened?;
        let summary = self.summarize(&opened, mode, others).await?;
        if mode == Mode::Register {
            // Only the run knows the real name, and nothing that is checked here depends on it.
            let name = Id::generate().to_string();
            let target = Identifier::new(vec![name.clone()].try_into()?, name)?;
            Box::pin(self.take_over(target, &opened, true)).await?;
        }
        let columns = opened.table.current_schema()?.fields.iter().map(|field| Column {
            name: field.name.clone(),
            r#type: field.field_type.to_string(),
            required: field.required,
        });
        let contents = Contents {
            format: opened.format(),
            snapshot_id: opened.version.label(),
            data_files: summary.size.data_files,
            bytes: summary.size.bytes,
            rows: summary.size.rows,
            rows_are_upper_bound: summary.is_upper_bound,
            columns: columns.collect(),
            notes: summary.notes,
        };
        Ok(((opened.version, summary.size), contents))
    }
}
