//! A caller and their grants. Every decision about access is made here.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use sandur_core::engine::Engine;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::Identifier;

use crate::{Db, Grant, Id, Level, Receipt};

#[derive(Debug, Default)]
pub struct Caller {
    /// Stable and never reused: what jobs, staged tables and idempotency keys belong to.
    pub id: String,
    /// For people, in the audit log.
    pub name: String,
    pub is_admin: bool,
    /// By warehouse, namespace, entry or connection.
    pub(super) grants: HashMap<Id, Level>,
    /// Warehouses and namespaces on the way to something granted.
    pub(super) passages: HashSet<Id>,
    /// Those that the grants come from, if the caller holds them by name.
    pub(super) roles: BTreeSet<String>,
    /// Of the claim values and the subject by which roles list the caller.
    pub(super) holder_keys: BTreeSet<String>,
    /// The client's secret or long-lived token that the request's token stands for.
    pub(super) credential: Option<Id>,
    /// When an identity provider's token stops working, and with it the roles that it gave.
    pub(super) expires_ms: Option<i64>,
}

impl Caller {
    pub fn administrator(id: String, name: String) -> Self {
        Self { id, name, is_admin: true, ..Self::default() }
    }

    /// With the grants that `roles` have now.
    async fn load(db: &Db, id: String, name: String, is_admin: bool, roles: &[String]) -> Result<Self> {
        if is_admin {
            return Ok(Self::administrator(id, name));
        }
        Ok(Self::with_grants(id, name, &db.grants_of_roles(roles).await?))
    }

    /// As [`Self::load`], and with the roles that now list any of `holder_keys`.
    pub(super) async fn of_oidc(
        db: &Db,
        id: String,
        name: String,
        is_admin: bool,
        roles: &[String],
        holder_keys: &[String],
    ) -> Result<Self> {
        let listed = if is_admin { Vec::new() } else { db.roles_listing(holder_keys).await? };
        let all: Vec<_> = roles.iter().chain(listed.iter().map(|(_, role)| role)).cloned().collect();
        let mut caller = Self::load(db, id, name, is_admin, &all).await?;
        // A job stores these, and must lose a role once that no longer lists its caller.
        caller.roles = roles.iter().filter(|role| caller.roles.contains(*role)).cloned().collect();
        caller.holder_keys = listed.into_iter().map(|(key, _)| key).collect();
        Ok(caller)
    }

    /// `None` if the client has been removed.
    pub(super) async fn of_client(db: &Db, id: Id) -> Result<Option<Self>> {
        let Some(client) = db.client(id).await? else { return Ok(None) };
        Self::load(db, id.to_string(), client.name, client.is_admin, &client.roles).await.map(Some)
    }

    fn with_grants(id: String, name: String, grants: &[Grant]) -> Self {
        let mut caller = Self { id, name, ..Self::default() };
        for grant in grants {
            let Some((object, above)) = grant.object.lineage.split_last() else { continue };
            let held = caller.grants.entry(*object).or_insert(grant.level);
            *held = grant.level.max(*held);
            caller.passages.extend(above);
            caller.roles.insert(grant.role.clone());
        }
        caller
    }

    /// This caller with `read` on one object and nothing else, if they hold that.
    pub(super) fn confined_to(&self, lineage: &[Id]) -> Option<Self> {
        let (object, above) = lineage.split_last()?;
        self.holds(Level::Read, lineage).then(|| Self {
            id: self.id.clone(),
            name: self.name.clone(),
            grants: HashMap::from([(*object, Level::Read)]),
            passages: above.iter().copied().collect(),
            ..Self::default()
        })
    }

    /// The server itself, at start and in background work.
    pub fn system() -> Self {
        Self::administrator("system".to_owned(), "system".to_owned())
    }

    /// `lineage` holds the ids from a warehouse down to the object, or a connection's id alone.
    pub fn holds(&self, level: Level, lineage: &[Id]) -> bool {
        self.is_admin || lineage.iter().any(|id| self.grants.get(id).is_some_and(|&held| held >= level))
    }

    /// Whether the caller may know that the object exists.
    pub fn sees(&self, lineage: &[Id]) -> bool {
        self.holds(Level::Read, lineage) || lineage.last().is_some_and(|id| self.passages.contains(id))
    }

    /// For an object that the caller sees; `what` names it.
    pub fn require(&self, level: Level, lineage: &[Id], what: impl Display) -> Result<()> {
        if self.holds(level, lineage) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forbidden, format!("{} has no `{level}` grant on {what}", self.name)))
    }

    /// For a request whose objects aren't known yet: the caller must see the warehouse through a grant, and hold
    /// `level` on something.
    pub fn require_within(&self, level: Level, warehouse: Id, what: impl Display) -> Result<()> {
        if self.is_admin || (self.sees(&[warehouse]) && self.grants.values().any(|&held| held >= level)) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forbidden, format!("{} has no `{level}` grant in {what}", self.name)))
    }

    pub fn require_admin(&self, action: &str) -> Result<()> {
        if self.is_admin {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forbidden, format!("Only an administrator may {action}")))
    }

    /// `found` if the caller sees it. Something hidden and something absent give the same error.
    pub fn reveal<T>(
        &self,
        found: Option<T>,
        lineage: impl FnOnce(&T) -> &[Id],
        absent: impl FnOnce() -> Error,
    ) -> Result<T> {
        match found {
            Some(found) if self.sees(lineage(&found)) => Ok(found),
            Some(_) => Err(absent().into_denial()),
            None => Err(absent()),
        }
    }
}

/// One request, as the catalog sees it.
#[derive(Clone, Debug)]
pub struct Call {
    pub caller: Arc<Caller>,
    pub request_id: Arc<str>,
    pub receipt: Option<Arc<Receipt>>,
    pub engine: Engine,
    pub expected: Option<Arc<ExpectedEntry>>,
}

/// The table or view that a person was shown under a name. Their request must act on no other of that name.
#[derive(Debug)]
pub struct ExpectedEntry {
    pub name: Identifier,
    pub id: Id,
}

impl ExpectedEntry {
    pub fn name_reused(name: impl Display) -> Error {
        let message = format!(
            "What is now called {name} is not what this page was opened for. That was dropped or renamed, and another \
             has taken its name. Nothing was changed"
        );
        Error::commit_failed(message).with_code("name-reused")
    }
}

impl Call {
    pub fn new(caller: Arc<Caller>, request_id: Arc<str>) -> Self {
        Self { caller, request_id, receipt: None, engine: Engine::Other, expected: None }
    }

    /// Work that the server does on its own behalf; `cause` stands where a request's id would.
    pub fn system(cause: impl Display) -> Self {
        Self::new(Arc::new(Caller::system()), cause.to_string().into())
    }

    /// Fails if `name` was expected to stand for another entry than `found`.
    pub fn check_expected(&self, name: &Identifier, found: Id) -> Result<()> {
        match &self.expected {
            Some(expected) if expected.name == *name && expected.id != found => {
                Err(ExpectedEntry::name_reused(name))
            }
            _ => Ok(()),
        }
    }

    pub fn receipt(&self) -> Option<&Receipt> {
        self.receipt.as_deref()
    }
}
