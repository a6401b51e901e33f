//! Optimize and vacuum that recur, for a table, a namespace or a warehouse.
//!
//! A schedule takes `manage` on what it covers, and runs with the grants that whoever last saved it holds by then.

mod round;

pub use round::LastRound;
use round::Round;
pub(crate) use round::schedule_failures;
use sandur_catalog::kinds::takes_upkeep;
use sandur_catalog::{Catalog, EntryType, Page, PageRequest};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::access::{Actor, Call, Level};
use sandur_state::events::{EventType, NewEvent};
use sandur_state::jobs::{Jobs, Runner, Schedule};
use sandur_state::{Db, Entry, Id, ObjectName, StoredUpkeep};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::optimize::{OptimizeOptions, Optimizer};
use super::vacuum::{Cleaner, VacuumOptions};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ScheduleSpec {
    /// With the namespaces below it. Without it, the whole warehouse.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<NamespaceName>,
    /// One table of `namespace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The first round comes this long after the schedule is made.
    #[schema(minimum = 1)]
    pub every_seconds: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub optimize: Option<OptimizeOptions>,
    /// Runs before `optimize`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vacuum: Option<VacuumOptions>,
    /// Whether a namespace or warehouse includes its linked Delta tables, whose folders are not ours.
    #[serde(default)]
    pub include_shortcuts: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ScheduleDetails {
    #[schema(value_type = String)]
    pub id: Id,
    pub settings: ScheduleSpec,
    pub last_run: Option<LastRound>,
}

impl ScheduleSpec {
    /// What it covers, by name: a table that is dropped and made again stays covered.
    fn scope(&self, warehouse: &str) -> Result<ObjectName> {
        let warehouse = warehouse.to_owned();
        match (self.namespace.clone(), self.table.clone()) {
            (None, None) => Ok(ObjectName::Warehouse(warehouse)),
            (Some(namespace), None) => Ok(ObjectName::Namespace(warehouse, namespace)),
            (Some(namespace), Some(name)) => {
                Ok(ObjectName::Table(warehouse, Identifier::new(namespace, name)?))
            }
            (None, Some(_)) => Err(Error::invalid("`table` needs its `namespace`")),
        }
    }

    /// A round still skips the table while it is read-only.
    fn covers(&self, table: &Entry) -> bool {
        let Identifier { namespace, name } = &table.identifier;
        if let Some(only) = &self.table {
            return only == name && self.namespace.as_ref() == Some(namespace);
        }
        let is_inside =
            self.namespace.as_ref().is_none_or(|above| namespace.levels().starts_with(above.levels()));
        is_inside && takes_upkeep(table) && (table.shortcut.is_none() || self.include_shortcuts)
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.optimize.is_some() || self.vacuum.is_some(),
            "Give `optimize`, `vacuum` or both; `{{}}` stands for the default options"
        );
        self.optimize.iter().try_for_each(OptimizeOptions::check)?;
        self.vacuum.iter().try_for_each(VacuumOptions::check)
    }
}

impl TryFrom<StoredUpkeep> for ScheduleDetails {
    type Error = Error;

    fn try_from(stored: StoredUpkeep) -> Result<Self> {
        Ok(Self {
            id: stored.id,
            settings: serde_json::from_value(stored.settings).map_err(Error::internal)?,
            last_run: serde_json::from_value(stored.last_run).map_err(Error::internal)?,
        })
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Schedules {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
    optimizer: Optimizer,
    cleaner: Cleaner,
}

impl Schedules {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs, optimizer: Optimizer, cleaner: Cleaner) -> Self {
        Self { catalog, db, jobs, optimizer, cleaner }
    }

    pub fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle_coordinator(self, round::run);
    }

    pub async fn create(&self, call: &Call, warehouse: &str, spec: ScheduleSpec) -> Result<ScheduleDetails> {
        self.save(call, warehouse, ScheduleDetails { id: Id::generate(), settings: spec, last_run: None })
            .await
    }

    pub async fn replace(
        &self,
        call: &Call,
        warehouse: &str,
        id: &str,
        spec: ScheduleSpec,
    ) -> Result<ScheduleDetails> {
        let old = self.show(call, warehouse, id).await?;
        self.save(call, warehouse, ScheduleDetails { settings: spec, ..old }).await
    }

    async fn save(&self, call: &Call, warehouse: &str, details: ScheduleDetails) -> Result<ScheduleDetails> {
        let ScheduleDetails { id, settings: spec, .. } = &details;
        let scope = self.managed_scope(call, warehouse, spec).await?;
        spec.check()?;
        let settings = serde_json::to_value(spec).map_err(Error::internal)?;
        let round = Round { schedule: *id, warehouse: warehouse.to_owned(), actor: Actor::of(call) };
        let event = self.event(call, warehouse, EventType::ScheduleSaved, *id).await?;
        let mut tx = self.db.begin().await?;
        Jobs::schedule(&mut tx, call, *id, Some(Schedule { every_seconds: spec.every_seconds }), &round)
            .await?;
        tx.save_upkeep(*id, &scope, &settings).await?;
        tx.record(event).await?;
        tx.commit_with(call.receipt(), details).await
    }

    async fn event(&self, call: &Call, warehouse: &str, event_type: EventType, id: Id) -> Result<NewEvent> {
        let warehouse = self.catalog.namespaces.warehouse(call, warehouse).await?.id;
        Ok(NewEvent::for_administrators(event_type, &id.to_string()).in_warehouse(warehouse).by(call))
    }

    /// The ids from the warehouse down to what `spec` covers.
    async fn managed_scope(&self, call: &Call, warehouse: &str, spec: &ScheduleSpec) -> Result<Vec<Id>> {
        let lineage = self.catalog.object(call, spec.scope(warehouse)?).await?.lineage;
        call.caller.require(Level::Manage, &lineage, "what the schedule covers")?;
        Ok(lineage)
    }

    pub async fn show(&self, call: &Call, warehouse: &str, id: &str) -> Result<ScheduleDetails> {
        let warehouse = self.catalog.namespaces.warehouse(call, warehouse).await?;
        let stored = match id.parse() {
            Ok(id) => self.db.upkeep(id).await?,
            Err(_) => None,
        };
        let absent = Error::new(ErrorKind::NotFound, format!("Schedule does not exist: {id}"));
        match stored.filter(|stored| stored.lineage.first() == Some(&warehouse.id)) {
            Some(stored) if call.caller.holds(Level::Manage, &stored.lineage) => stored.try_into(),
            Some(_) => Err(absent.into_denial()),
            None => Err(absent),
        }
    }

    /// With `table`, only those that cover it.
    pub async fn list(
        &self,
        call: &Call,
        warehouse: &str,
        table: Option<&Identifier>,
        page: &PageRequest,
    ) -> Result<Page<ScheduleDetails>> {
        let namespaces = &self.catalog.namespaces;
        let table = match table {
            Some(name) => Some(namespaces.entry(call, warehouse, name, EntryType::Table, Level::Read).await?),
            None => None,
        };
        let warehouse = namespaces.warehouse(call, warehouse).await?.id;
        let fetch = |after: String, limit| async move { self.db.upkeeps(warehouse, &after, limit).await };
        let is_shown = |stored: &StoredUpkeep| {
            let covers = |table: &Entry| {
                ScheduleSpec::deserialize(&stored.settings).is_ok_and(|spec| spec.covers(table))
            };
            call.caller.holds(Level::Manage, &stored.lineage) && table.as_ref().is_none_or(covers)
        };
        let Page { items, next_token } =
            page.collect(fetch, |stored| stored.id.to_string(), is_shown).await?;
        Ok(Page { items: items.into_iter().map(TryInto::try_into).collect::<Result<_>>()?, next_token })
    }

    /// A round under way stops before its next table.
    pub async fn delete(&self, call: &Call, warehouse: &str, id: &str) -> Result<()> {
        let id = self.show(call, warehouse, id).await?.id;
        let event = self.event(call, warehouse, EventType::ScheduleDeleted, id).await?;
        let mut tx = self.db.begin().await?;
        tx.delete_schedule(id).await?;
        tx.record(event).await?;
        tx.commit_with(call.receipt(), ()).await
    }
}
