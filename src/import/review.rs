//! Says what an import would bring in, from metadata alone, and remembers exactly that for the run.

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::source::{Opened, Origin, Reading, Source, Version};
use super::survey::Size;
use super::{Import, Imports, Mode};
use crate::access::Call;
use crate::catalog::shortcuts::{Format, ShortcutOptions};
use crate::clock::{DAY_MS, now_ms};
use crate::error::{Error, Result, ensure};
use crate::iceberg::folder::split_location;
use crate::names::{Identifier, NamespaceName, check_name};
use crate::remote::Listing;
use crate::state::{Id, Kind};
use crate::storage::Location;
use crate::translate::Note;

/// Tables, views and namespaces together.
const MAX_PICKED: usize = 10_000;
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

/// A `folder`, or a catalog's `namespace` with or without a table's `name`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ImportPick)]
struct Pick {
    /// A location, or a path inside the connection, of a table's folder or one of its metadata files.
    folder: Option<String>,
    /// The Iceberg table in `folder` was moved or copied there.
    #[serde(default)]
    moved: bool,
    #[schema(value_type = Option<Vec<String>>)]
    namespace: Option<NamespaceName>,
    name: Option<String>,
    /// The name that the table, or the namespace, gets here.
    #[serde(rename = "as")]
    alias: Option<String>,
    #[serde(default)]
    options: ShortcutOptions,
}

/// Where a table goes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// Its namespace, if the run names none.
    home: Vec<String>,
    /// The levels below the run's namespace.
    below: Vec<String>,
    name: String,
}

impl Place {
    pub fn under(&self, namespace: Option<&NamespaceName>) -> Result<Identifier> {
        let levels = namespace.map_or_else(|| self.home.clone(), |it| [it.levels(), &self.below].concat());
        ensure!(!levels.is_empty(), "A run of folders needs a `namespace`");
        Identifier::new(levels.try_into()?, self.name.clone())
    }

    fn inside(&self, level: &str) -> Self {
        let deeper = |levels: &[String]| [levels, &[level.to_owned()]].concat();
        Self { home: deeper(&self.home), below: deeper(&self.below), name: String::new() }
    }

    fn named(&self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self.clone() }
    }
}

/// What a run needs of a review. Every later release must read this form.
#[derive(Serialize, Deserialize)]
pub struct StoredReview {
    pub mode: Mode,
    pub tables: Vec<StoredTable>,
    pub views: Vec<StoredView>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredTable {
    pub place: Place,
    pub source: Source,
    pub found: Result<(Version, Size)>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredView {
    pub place: Place,
    pub source: Identifier,
    /// Its metadata file.
    pub found: Result<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ImportReview)]
pub struct Review {
    #[schema(value_type = String)]
    review_id: Id,
    mode: Mode,
    tables: Vec<ReviewedTable>,
    /// Those in the namespaces that were picked. Only `register` takes them.
    views: Vec<ReviewedView>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ReviewedTable {
    name: String,
    source: Origin,
    /// Absent if the table is refused.
    #[serde(flatten)]
    contents: Option<Contents>,
    refusal: Option<Refusal>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ReviewedContents)]
struct Contents {
    format: Format,
    /// Iceberg's snapshot id, or Delta's version.
    snapshot_id: Option<String>,
    data_files: u64,
    bytes: u64,
    rows: u64,
    /// Delete files remove some of `rows`.
    rows_are_upper_bound: bool,
    columns: Vec<Column>,
    /// What won't carry over, and what to watch out for.
    notes: Vec<Note>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ReviewedColumn)]
struct Column {
    name: String,
    r#type: String,
    required: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ReviewedView {
    name: String,
    source: Origin,
    refusal: Option<Refusal>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportRefusal)]
pub struct Refusal {
    code: String,
    details: String,
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        Self { code: crate::catalog::convert::code_of(error).to_owned(), details: error.message().to_owned() }
    }
}

#[derive(Default)]
struct Picked {
    tables: Vec<(Place, Source)>,
    /// With an error in place of the views of a namespace that can't be listed.
    views: Vec<(Place, Identifier, Option<Error>)>,
    namespaces: usize,
}

impl Picked {
    fn check_size(&self) -> Result<()> {
        ensure!(
            self.tables.len() + self.views.len() + self.namespaces <= MAX_PICKED,
            "A review can't have more than {MAX_PICKED} tables, views and namespaces. Pick fewer"
        );
        Ok(())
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
        let (reading, mode) = (Reading::new(self, call, &import)?, request.mode);
        ensure!(!request.tables.is_empty(), "`tables` is empty");
        let mut picked = Picked::default();
        for pick in request.tables {
            reading.expand(pick, &mut picked).await?;
            picked.check_size()?;
        }
        let mut staying = self.members(&import).await?;
        staying.retain(|held| picked.tables.iter().all(|(_, it)| it.origin != held.member.source.origin));
        let mut total = staying.iter().fold(Size::default(), |total, held| total + held.member.size);

        let mut review = Review { review_id: Id::generate(), mode, tables: Vec::new(), views: Vec::new() };
        let mut stored = StoredReview { mode, tables: Vec::new(), views: Vec::new() };
        for batch in picked.tables.chunks(CONCURRENT_OPENS) {
            let opens: Vec<_> =
                batch.iter().map(|(_, source)| Box::pin(reading.open(source, mode, None))).collect();
            for ((place, source), opened) in batch.iter().cloned().zip(join_all(opens).await) {
                let examined =
                    reading.examine(opened, mode, total).await.map_err(|error| explained(&import, error));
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
                None => reading.open_view(&source).await.map(|(_, file)| file),
            };
            let (name, refusal) = (place.name.clone(), found.as_ref().err().map(Refusal::from));
            review.views.push(ReviewedView { name, source: Origin::Catalog(source.clone()), refusal });
            stored.views.push(StoredView { place, source, found });
        }
        let mut tx = self.db.begin().await?;
        tx.insert_import_review(import.stored.id, review.review_id, &stored, now_ms() - REVIEW_LIFETIME_MS)
            .await?;
        tx.commit_with(call.receipt(), review).await
    }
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

impl Reading<'_> {
    async fn examine(
        &self,
        opened: Result<Opened>,
        mode: Mode,
        others: Size,
    ) -> Result<((Version, Size), Contents)> {
        let opened = opened?;
        let survey = self.survey(&opened, mode, others).await?;
        if mode == Mode::Register {
            // Only the run knows the real name, and nothing that is checked here depends on it.
            let name = Id::generate().to_string();
            let target = Identifier::new(vec![name.clone()].try_into()?, name)?;
            Box::pin(self.take_over(target, &opened)).await?;
        }
        let columns = opened.table.current_schema()?.fields.iter().map(|field| Column {
            name: field.name.clone(),
            r#type: field.field_type.to_string(),
            required: field.required,
        });
        let contents = Contents {
            format: if opened.kind == Kind::Delta { Format::Delta } else { Format::Iceberg },
            snapshot_id: opened.version.label(),
            data_files: survey.size.data_files,
            bytes: survey.size.bytes,
            rows: survey.size.rows,
            rows_are_upper_bound: survey.is_upper_bound,
            columns: columns.collect(),
            notes: survey.notes,
        };
        Ok(((opened.version, survey.size), contents))
    }

    async fn expand(&self, pick: Pick, picked: &mut Picked) -> Result<()> {
        let Pick { folder, moved, namespace, name, alias, mut options } = pick;
        options.moved |= moved;
        options.check()?;
        alias.iter().try_for_each(|alias| check_name("table or namespace", alias))?;
        let has_catalog = self.import.catalog.is_some();
        let (place, origin) = match (folder, namespace, name) {
            (Some(text), None, None) if !has_catalog => {
                let folder = self.locate(&text)?;
                let name = alias.unwrap_or_else(|| split_location(&folder).0.name().to_owned());
                check_name("table", &name)
                    .map_err(|error| error.context(format_args!("{folder} needs an `as`")))?;
                (Place::default().named(&name), Origin::Folder { folder })
            }
            (None, Some(namespace), name) if has_catalog && !options.moved => {
                let mut place = Place { home: namespace.levels().to_vec(), ..Place::default() };
                let Some(name) = name else {
                    if let Some(alias) = alias {
                        place.home.pop();
                        place = place.inside(&alias);
                    }
                    return self.expand_namespace(namespace, place, &options, picked).await;
                };
                (
                    place.named(alias.as_ref().unwrap_or(&name)),
                    Origin::Catalog(Identifier::new(namespace, name)?),
                )
            }
            _ if has_catalog => {
                return Err(Error::invalid(
                    "Pick a catalog's tables by `namespace` and `name`, without `folder` or `moved`",
                ));
            }
            _ => {
                return Err(Error::invalid(
                    "The import has no `catalog`, so pick each table by its `folder` alone",
                ));
            }
        };
        picked.tables.push((place, Source { origin, options }));
        Ok(())
    }

    fn locate(&self, text: &str) -> Result<Location> {
        let root = &self.import.connection.settings.url;
        match text.trim_start_matches("./").trim_end_matches('/') {
            _ if text.starts_with('/') || text.split('/').next().is_some_and(|it| it.ends_with(':')) => {
                Location::parse(text)
            }
            "" | "." => Ok(root.clone()),
            inside => root.join(inside),
        }
    }

    async fn expand_namespace(
        &self,
        top: NamespaceName,
        place: Place,
        options: &ShortcutOptions,
        picked: &mut Picked,
    ) -> Result<()> {
        let remote = self.imports.remote(self.import)?;
        let mut pending = vec![(top, place)];
        while let Some((namespace, place)) = pending.pop() {
            let named = |name: &str| Identifier::new(namespace.clone(), name.to_owned());
            for name in remote.list(Listing::Tables(&namespace), &self.budget).await? {
                let source = Source { origin: Origin::Catalog(named(&name)?), options: options.clone() };
                picked.tables.push((place.named(&name), source));
            }
            match remote.list(Listing::Views(&namespace), &self.budget).await {
                Ok(names) => {
                    for name in names {
                        picked.views.push((place.named(&name), named(&name)?, None));
                    }
                }
                Err(error) => picked.views.push((place.named("*"), named("*")?, Some(error))),
            }
            for level in remote.list(Listing::Namespaces(Some(&namespace)), &self.budget).await?.iter().rev()
            {
                pending.push((namespace.child(level)?, place.inside(level)));
                picked.namespaces += 1;
            }
            picked.check_size()?;
        }
        Ok(())
    }
}
