//! What a job works on, from its stored arguments. Those have ids, so each object gets the name that it has now.

use sandur_core::error::Result;
use sandur_core::names::NamespaceName;
use sandur_state::access::Call;
use sandur_state::{Entry, Id, Job, Warehouse};
use serde::Deserialize;
use serde_json::Value;

use super::seen_warehouses;
use super::sentence::Sentence;
use crate::App;
use crate::console::address::Url;

pub(crate) struct JobSubjects<'a> {
    app: &'a App,
    call: &'a Call,
    warehouses: Vec<Warehouse>,
}

/// A table that the caller sees.
struct SeenTable<'a> {
    entry: Entry,
    warehouse: &'a Warehouse,
}

impl<'a> JobSubjects<'a> {
    pub async fn new(app: &'a App, call: &'a Call) -> Result<Self> {
        Ok(Self { app, call, warehouses: seen_warehouses(app, call).await? })
    }

    /// `job` is as `Jobs::get` gives it: a listed one lacks its arguments.
    pub async fn of(&self, job: &Job) -> Result<Sentence> {
        let arguments = &job.arguments;
        let start = Sentence::default();
        let named = arguments["warehouse"].as_str();
        let warehouse = self.warehouses.iter().find(|seen| Some(seen.name.as_str()) == named);
        let sentence = match (job.kind.as_str(), warehouse) {
            ("comparison", _) => self.comparison(job).await?,
            ("fingerprint", _) => self.table(&arguments["pin"]["entry"]).await?,
            ("end-mirror", _) => self.table(&arguments["table"]).await?,
            _ if arguments["entry"].is_string() => self.table(&arguments["entry"]).await?,
            ("import", Some(warehouse)) => self.import(warehouse, &arguments["import"]).await?,
            ("upkeep", Some(warehouse)) => {
                let id = arguments["schedule"].as_str().unwrap_or_default();
                let url = Url::warehouse(&warehouse.name).join("schedules").name(id);
                self.within(start.words("The tables of a ").name("schedule", Some(url)), warehouse)
            }
            ("convert", Some(warehouse)) => {
                let name = NamespaceName::deserialize(&arguments["namespace"]);
                let Ok(name) = name else { return Ok(start) };
                let url = Url::warehouse(&warehouse.name).namespace(&name);
                self.within(start.words("Namespace ").name(name, Some(url)), warehouse)
            }
            _ => start,
        };
        Ok(if arguments["options"]["dry-run"] == true { sentence.words(", as a dry run") } else { sentence })
    }

    async fn table(&self, id: &Value) -> Result<Sentence> {
        Ok(match self.find_table(id).await? {
            Some(table) => self.within(table.added_to(Sentence::default().words("Table ")), table.warehouse),
            None => Sentence::default().words("A table that is no longer there"),
        })
    }

    /// A comparison has the id of its job.
    async fn comparison(&self, job: &Job) -> Result<Sentence> {
        let terms = &job.arguments["terms"];
        let source = self.find_table(&terms["source"]["pin"]["entry"]).await?;
        let target = self.find_table(&terms["target"]["pin"]["entry"]).await?;
        let (Some(source), Some(target)) = (source, target) else {
            return Ok(Sentence::default().words("Tables that are no longer both there"));
        };
        let url = Url::warehouse(&source.warehouse.name).join("comparisons").name(job.id);
        let sentence = source.added_to(Sentence::default().name("Comparison", Some(url)).words(" of "));
        Ok(self.within(target.added_to(sentence.words(" with ")), source.warehouse))
    }

    /// Whoever sees the job knew this name when they started it, or is an administrator.
    async fn import(&self, warehouse: &Warehouse, id: &Value) -> Result<Sentence> {
        let id = Id::deserialize(id).ok();
        let imports = self.app.db.imports(warehouse.id).await?;
        let Some(import) = imports.iter().find(|import| Some(import.id) == id) else {
            return Ok(Sentence::default().words("An import that has been deleted"));
        };
        let url = Url::warehouse(&warehouse.name).join("imports").name(&import.name);
        Ok(self.within(Sentence::default().words("Import ").name(&import.name, Some(url)), warehouse))
    }

    /// `None` both if it has been dropped and if the caller no longer sees it.
    async fn find_table(&self, id: &Value) -> Result<Option<SeenTable<'_>>> {
        let Ok(id) = Id::deserialize(id) else { return Ok(None) };
        let found = self.app.db.entry(id).await?;
        let Some(entry) = found.filter(|entry| self.call.caller.sees(&entry.lineage)) else {
            return Ok(None);
        };
        let warehouse = self.warehouses.iter().find(|seen| entry.lineage.first() == Some(&seen.id));
        Ok(warehouse.map(|warehouse| SeenTable { entry, warehouse }))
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
