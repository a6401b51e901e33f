//! Turns the picks of a review's request into sources, each with its namespace and name in this catalog.

use sandur_catalog::remote::Listing;
use sandur_catalog::shortcuts::ShortcutOptions;
use sandur_core::error::{Error, Result, ensure};
use sandur_core::names::{Identifier, NamespaceName, check_name};
use sandur_iceberg::folder::split_location;
use sandur_storage::Location;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::source::{Origin, Source, SourceReader};

/// Tables, views and namespaces together.
pub const MAX_PICKED: usize = 10_000;

/// A `folder`, or a catalog's `namespace` with or without a table's `name`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ImportPick)]
pub struct Pick {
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

/// Where a table goes. It is stored with a review.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// Its namespace, if the run names none.
    home: Vec<String>,
    /// The levels below the run's namespace.
    below: Vec<String>,
    pub name: String,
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

#[derive(Default)]
pub struct Picked {
    pub tables: Vec<(Place, Source)>,
    /// With an error in place of the views of a namespace that can't be listed.
    pub views: Vec<(Place, Identifier, Option<Error>)>,
    /// Those of `tables` that were named, and not found in a namespace.
    pub named: Vec<Origin>,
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

impl SourceReader<'_> {
    pub async fn expand_all(&self, picks: Vec<Pick>) -> Result<Picked> {
        let mut picked = Picked::default();
        for pick in picks {
            self.expand(pick, &mut picked).await?;
            picked.check_size()?;
        }
        Ok(picked)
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
        picked.named.push(origin.clone());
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
