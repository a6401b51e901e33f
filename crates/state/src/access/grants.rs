//! Roles, which administrators make, and grants, which whoever manages an object gives on it.

use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::check_plain_name;

use super::{Access, Call, Level, RoleHolders};
use crate::events::{EventType, NewEvent};
use crate::{Grant, Id, Object};

const ACTION: &str = "manage roles";
const GRANTS_PER_QUERY: i64 = 1000;

impl Access {
    pub async fn roles(&self, call: &Call, after: String, limit: i64) -> Result<Vec<(String, RoleHolders)>> {
        call.caller.require_admin(ACTION)?;
        self.db.roles(&after, limit).await
    }

    pub async fn role_id(&self, call: &Call, name: &str) -> Result<Id> {
        call.caller.require_admin(ACTION)?;
        check_plain_name("role", name)?;
        self.db.role_id(name).await
    }

    pub async fn create_role(&self, call: &Call, name: &str, holders: &RoleHolders) -> Result<()> {
        call.caller.require_admin(ACTION)?;
        check_plain_name("role", name)?;
        holders.check()?;
        self.change(call, async {
            let mut tx = self.db.begin().await?;
            if !tx.insert_role(name).await? {
                return Err(Error::new(ErrorKind::AlreadyExists, format!("Role already exists: {name}")));
            }
            tx.set_role_holders(name, holders).await?;
            tx.record(NewEvent::for_administrators(EventType::RoleCreated, name).by(call)).await?;
            tx.commit_with(call.receipt(), ()).await
        })
        .await
    }

    pub async fn set_role_holders(&self, call: &Call, name: &str, holders: &RoleHolders) -> Result<()> {
        call.caller.require_admin(ACTION)?;
        check_plain_name("role", name)?;
        holders.check()?;
        self.change(call, async {
            let mut tx = self.db.begin().await?;
            tx.set_role_holders(name, holders).await?;
            tx.record(NewEvent::for_administrators(EventType::RoleUpdated, name).by(call)).await?;
            tx.commit_with(call.receipt(), ()).await
        })
        .await
    }

    pub async fn delete_role(&self, call: &Call, name: &str) -> Result<()> {
        call.caller.require_admin(ACTION)?;
        check_plain_name("role", name)?;
        self.change(call, async {
            let mut tx = self.db.begin().await?;
            tx.delete_role(name).await?;
            tx.record(NewEvent::for_administrators(EventType::RoleDeleted, name).by(call)).await?;
            tx.commit_with(call.receipt(), ()).await
        })
        .await
    }

    /// Up to `limit` grants on what the caller manages, whose ids sort after `after`, in order.
    pub async fn grants(
        &self,
        call: &Call,
        role: Option<&str>,
        mut after: String,
        limit: i64,
    ) -> Result<Vec<Grant>> {
        role.map(|role| check_plain_name("role", role)).transpose()?;
        let limit = usize::try_from(limit).unwrap_or_default();
        let mut shown = Vec::new();
        while shown.len() < limit {
            let batch = self.db.grants(role, &after, GRANTS_PER_QUERY).await?;
            let Some(last) = batch.last() else { break };
            after = last.id.to_string();
            shown.extend(batch.into_iter().filter(|grant| manages(call, grant)));
        }
        shown.truncate(limit);
        Ok(shown)
    }

    /// Sets a role's level on the object that `find` yields, which the caller must see.
    pub async fn grant(
        &self,
        call: &Call,
        role: &str,
        level: Level,
        find: impl Future<Output = Result<Object>>,
    ) -> Result<Grant> {
        check_plain_name("role", role)?;
        self.change(call, async {
            let object = find.await?;
            call.caller.require(Level::Manage, &object.lineage, &object.name)?;
            let mut tx = self.db.begin().await?;
            let id = tx.save_grant(role, level, &object).await?;
            let grant = Grant { id, role: role.to_owned(), level, object };
            tx.record(grant_event(EventType::GrantSaved, call, &grant)).await?;
            tx.commit_with(call.receipt(), grant).await
        })
        .await
    }

    /// Returns the grant as it was.
    pub async fn revoke(&self, call: &Call, id: Id) -> Result<Grant> {
        self.change(call, async {
            let absent = || Error::new(ErrorKind::NotFound, format!("Grant does not exist: {id}"));
            let grant = self.db.grant(id).await?.ok_or_else(absent)?;
            if !manages(call, &grant) {
                return Err(absent().into_denial());
            }
            let mut tx = self.db.begin().await?;
            tx.delete_grant(id).await?;
            tx.record(grant_event(EventType::GrantDeleted, call, &grant)).await?;
            tx.commit_with(call.receipt(), grant).await
        })
        .await
    }
}

fn grant_event(event_type: EventType, call: &Call, grant: &Grant) -> NewEvent {
    NewEvent::for_administrators(event_type, &grant.role)
        .by(call)
        .with("id", grant.id.to_string())
        .with("level", grant.level.to_string())
        .with("object", grant.object.name.to_string())
}

fn manages(call: &Call, grant: &Grant) -> bool {
    call.caller.holds(Level::Manage, &grant.object.lineage)
}
