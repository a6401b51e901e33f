//! What a job works on, from its stored arguments. Those have ids, so each object gets the name that it has now.

use sandur_core::error::Result;
use sandur_core::names::NamespaceName;
use sandur_state::access::Call;
use sandur_state::{EntryName, Id, ImportName, Job, Warehouse};
use serde::Deserialize;

use super::seen_warehouses;
use super::sentence::Sentence;
use crate::App;
use crate::console::address::Url;

/// Has only what the caller sees.
pub(crate) struct JobSubjects {
    warehouses: Vec<Warehouse>,
    tables: Vec<EntryName>,
    imports: Vec<ImportName>,
}

struct SeenTable<'a> {
    entry: &'a EntryName,
    warehouse: &'a Warehouse,
}

/// None, one, or a comparison's source and target.
fn tables_of(job: &Job) -> Vec<Id> {
    let arguments = &job.arguments;
    let places = match job.kind.as_str() {
        "comparison" => Vec::from(["source", "target"].map(|side| &arguments["terms"][side]["pin"]["entry"])),
        "fingerprint" => vec![&arguments["pin"]["entry"]],
        "end-mirror" => vec![&arguments["table"]],
        _ => vec![&arguments["entry"]],
    };
    places.into_iter().filter_map(|id| Id::deserialize(id).ok()).collect()
}

fn import_of(job: &Job) -> Option<Id> {
    Id::deserialize(&job.arguments["import"]).ok()
}

impl JobSubjects {
    /// Takes three queries, however many jobs there are.
    pub async fn read(app: &App, call: &Call, jobs: &[&Job]) -> Result<Self> {
        let tables: Vec<Id> = jobs.iter().copied().flat_map(tables_of).collect();
        let imports: Vec<Id> = jobs.iter().copied().filter_map(import_of).collect();
        Ok(Self {
            warehouses: seen_warehouses(app, call).await?,
            tables: app.catalog.namespaces.names_of_entries(call, &tables).await?,
            imports: app.imports.names_of(call, &imports).await?,
        })
    }

    /// `job` is one of those that [`Self::read`] was given.
    pub fn of(&self, job: &Job) -> Sentence {
        let arguments = &job.arguments;
        let start = Sentence::default();
        let named = arguments["warehouse"].as_str();
        let warehouse = self.warehouses.iter().find(|seen| Some(seen.name.as_str()) == named);
        let sentence = match (job.kind.as_str(), tables_of(job).as_slice(), warehouse) {
            (_, &[source, target], _) => self.comparison(job, source, target),
            (_, &[table], _) => self.table(table),
            ("import", _, Some(warehouse)) => self.import(warehouse, import_of(job)),
            ("upkeep", _, Some(warehouse)) => {
                let id = arguments["schedule"].as_str().unwrap_or_default();
                let url = Url::warehouse(&warehouse.name).join("schedules").name(id);
                self.within(start.words("The tables of a ").name("schedule", Some(url)), warehouse)
            }
            ("convert", _, Some(warehouse)) => {
                let name = NamespaceName::deserialize(&arguments["namespace"]);
                let Ok(name) = name else { return start };
                let url = Url::warehouse(&warehouse.name).namespace(&name);
                self.within(start.words("Namespace ").name(name, Some(url)), warehouse)
            }
            _ => start,
        };
        if arguments["options"]["dry-run"] == true { sentence.words(", as a dry run") } else { sentence }
    }

    fn table(&self, id: Id) -> Sentence {
        match self.find_table(id) {
            Some(table) => self.within(table.added_to(Sentence::default().words("Table ")), table.warehouse),
            None => Sentence::default().words("A table that is no longer there"),
        }
    }

    /// A comparison has the id of its job.
    fn comparison(&self, job: &Job, source: Id, target: Id) -> Sentence {
        let (Some(source), Some(target)) = (self.find_table(source), self.find_table(target)) else {
            return Sentence::default().words("Tables that are no longer both there");
        };
        let url = Url::warehouse(&source.warehouse.name).join("comparisons").name(job.id);
        let sentence = source.added_to(Sentence::default().name("Comparison", Some(url)).words(" of "));
        self.within(target.added_to(sentence.words(" with ")), source.warehouse)
    }

    fn import(&self, warehouse: &Warehouse, id: Option<Id>) -> Sentence {
        let Some(import) = self.imports.iter().find(|import| Some(import.id) == id) else {
            return Sentence::default().words("An import that is no longer there");
        };
        let url = Url::warehouse(&warehouse.name).join("imports").name(&import.name);
        self.within(Sentence::default().words("Import ").name(&import.name, Some(url)), warehouse)
    }

    /// `None` both if it has been dropped and if the caller no longer sees it.
    fn find_table(&self, id: Id) -> Option<SeenTable<'_>> {
        let entry = self.tables.iter().find(|entry| entry.id == id)?;
        let warehouse = self.warehouses.iter().find(|seen| entry.lineage.first() == Some(&seen.id))?;
        Some(SeenTable { entry, warehouse })
    }

    /// Names the warehouse, unless the caller knows no other.
    fn within(&self, sentence: Sentence, warehouse: &Warehouse) -> Sentence {
        if self.warehouses.len() > 1 { sentence.words(format!(" in {}", warehouse.name)) } else { sentence }
    }
}

impl SeenTable<'_> {
    fn added_to(&self, sentence: Sentence) -> Sentence {
        let name = &self.entry.identifier;
        sentence.name(name, Some(Url::warehouse(&self.warehouse.name).table(name)))
    }
}
