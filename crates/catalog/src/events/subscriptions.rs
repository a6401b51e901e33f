//! Making, showing, changing and ending subscriptions. Only administrators do, so a subscription gets every event.

use sandur_core::clock::{SECOND_MS, now_ms};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::{NamespaceName, check_plain_name};
use sandur_core::secret::Secret;
use sandur_state::access::Call;
use sandur_state::events::{EventFilter, EventType, NewEvent};
use sandur_state::{Db, Delivery, Id, Subscription};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::log::EventLog;
use super::signature::new_secret;
use crate::Catalog;
use crate::paging::{Page, PageRequest};
use crate::remote::Transport;

const ACTION: &str = "manage subscriptions";
const MAX_SUBSCRIPTIONS: i64 = 100;
const MAX_URL_BYTES: usize = 2048;
/// By then a replica that was delivering a replaced subscription has found out, and stopped.
const HANDOVER_MS: i64 = SECOND_MS;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SubscriptionSpec {
    name: String,
    /// Where events are posted. A private address needs `--allow-outbound`.
    url: String,
    /// Each a type, or the start of some and then `*`. By default all.
    #[serde(default)]
    types: Vec<String>,
    warehouse: Option<String>,
    /// This namespace and those below it.
    namespace: Option<NamespaceName>,
    /// One table or view of `namespace`.
    table: Option<String>,
    /// The id of the event after which delivery goes on, or `latest`. By default a new subscription starts at the
    /// end of the log, and a replaced one keeps its place.
    after: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SubscriptionDetails {
    pub name: String,
    pub url: String,
    pub types: Vec<String>,
    pub warehouse: Option<String>,
    pub namespace: Option<NamespaceName>,
    pub table: Option<String>,
    pub status: SubscriptionStatus,
    /// The id of the last event that was delivered or passed over.
    pub after: String,
    /// Attempts in a row that have failed.
    pub failures: i64,
    pub last_error: Option<String>,
    /// What signs the webhooks. Only the answer that makes the subscription has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SubscriptionStatus {
    Active,
    /// The last attempt failed, and there will be another.
    Failing,
    /// Nothing is sent until the subscription is replaced.
    Stopped,
}

impl From<Subscription> for SubscriptionDetails {
    fn from(stored: Subscription) -> Self {
        let Subscription { name, url, filter, delivery, .. } = stored;
        let status = match delivery.due_at_ms {
            None => SubscriptionStatus::Stopped,
            Some(_) if delivery.failures > 0 => SubscriptionStatus::Failing,
            Some(_) => SubscriptionStatus::Active,
        };
        Self {
            name,
            url,
            types: filter.types,
            warehouse: filter.warehouse,
            namespace: filter.namespace,
            table: filter.table,
            status,
            after: delivery.last_event.to_string(),
            failures: delivery.failures,
            last_error: delivery.last_error,
            secret: None,
        }
    }
}

fn absent(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("Subscription does not exist: {name}"))
}

fn check_request(call: &Call, name: &str) -> Result<()> {
    call.caller.require_admin(ACTION)?;
    check_plain_name("subscription", name)
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Subscriptions {
    pub(super) db: Db,
    pub(super) log: EventLog,
    pub(super) transport: Transport,
}

impl Subscriptions {
    pub fn new(catalog: &Catalog, log: EventLog) -> Self {
        Self { db: catalog.db.clone(), log, transport: Transport::new(catalog.settings.outbound.clone()) }
    }

    pub async fn list(&self, call: &Call, page: &PageRequest) -> Result<Page<SubscriptionDetails>> {
        call.caller.require_admin(ACTION)?;
        let all = self.db.subscriptions().await?;
        Ok(page.of(all, |stored| stored.name.clone()).map(SubscriptionDetails::from))
    }

    pub async fn show(&self, call: &Call, name: &str) -> Result<SubscriptionDetails> {
        check_request(call, name)?;
        self.db.subscription_named(name).await?.map(SubscriptionDetails::from).ok_or_else(|| absent(name))
    }

    pub async fn id_of(&self, call: &Call, name: &str) -> Result<Id> {
        check_request(call, name)?;
        self.db.subscription_named(name).await?.map(|stored| stored.id).ok_or_else(|| absent(name))
    }

    /// The caller is checked before an earlier outcome is looked up, so a former administrator isn't told the secret.
    pub async fn create(&self, call: &Call, spec: SubscriptionSpec) -> Result<SubscriptionDetails> {
        check_request(call, &spec.name)?;
        self.db.once(call.receipt(), self.insert(call, spec)).await
    }

    async fn insert(&self, call: &Call, spec: SubscriptionSpec) -> Result<SubscriptionDetails> {
        let filter = self.check(&spec).await?;
        let last_event = self.log.position(spec.after.as_deref()).await?;
        let delivery = Delivery { last_event, failures: 0, last_error: None, due_at_ms: Some(now_ms()) };
        let new = Subscription { id: Id::generate(), name: spec.name, url: spec.url, filter, delivery };
        let secret = new_secret();
        let mut tx = self.db.begin().await?;
        if !tx.insert_subscription(&new, &secret).await? {
            let message = format!("Subscription already exists: {}", new.name);
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        ensure!(
            tx.count_subscriptions().await? <= MAX_SUBSCRIPTIONS,
            "There can be at most {MAX_SUBSCRIPTIONS} subscriptions. Delete one first"
        );
        tx.record(NewEvent::for_administrators(EventType::SubscriptionCreated, &new.name).by(call)).await?;
        let details = SubscriptionDetails { secret: Some(secret), ..new.into() };
        tx.commit_with(call.receipt(), details).await
    }

    /// Keeps the secret, and has delivery go on at once, even if it had stopped.
    pub async fn replace(
        &self,
        call: &Call,
        name: &str,
        spec: SubscriptionSpec,
    ) -> Result<SubscriptionDetails> {
        check_request(call, name)?;
        ensure!(spec.name == name, "A subscription can't be renamed");
        self.db.once(call.receipt(), self.update(call, spec)).await
    }

    async fn update(&self, call: &Call, spec: SubscriptionSpec) -> Result<SubscriptionDetails> {
        let filter = self.check(&spec).await?;
        let last_event = match spec.after.as_deref() {
            None => None,
            after => Some(self.log.position(after).await?),
        };
        let due_at_ms = now_ms() + HANDOVER_MS;
        let mut tx = self.db.begin().await?;
        let replaced =
            tx.replace_subscription(&spec.name, &spec.url, &filter, last_event.as_ref(), due_at_ms).await?;
        let replaced = replaced.ok_or_else(|| absent(&spec.name))?;
        tx.record(NewEvent::for_administrators(EventType::SubscriptionUpdated, &spec.name).by(call)).await?;
        tx.commit_with(call.receipt(), SubscriptionDetails::from(replaced)).await
    }

    pub async fn delete(&self, call: &Call, name: &str) -> Result<()> {
        check_request(call, name)?;
        let delete = async {
            let mut tx = self.db.begin().await?;
            if !tx.delete_subscription(name).await? {
                return Err(absent(name));
            }
            tx.record(NewEvent::for_administrators(EventType::SubscriptionDeleted, name).by(call)).await?;
            tx.commit_with(call.receipt(), ()).await
        };
        self.db.once(call.receipt(), delete).await
    }

    /// No message repeats the URL, whose path or query may be a secret.
    async fn check(&self, spec: &SubscriptionSpec) -> Result<EventFilter> {
        let filter = EventFilter {
            types: spec.types.clone(),
            warehouse: spec.warehouse.clone(),
            namespace: spec.namespace.clone(),
            table: spec.table.clone(),
        };
        filter.check()?;
        ensure!(spec.url.len() <= MAX_URL_BYTES, "`url` can't be longer than {MAX_URL_BYTES} bytes");
        ensure!(!spec.url.contains(char::is_control), "`url` can't hold a control character");
        let url =
            Url::parse(&spec.url).map_err(|cause| Error::invalid(format!("`url` is no URL: {cause}")))?;
        ensure!(matches!(url.scheme(), "http" | "https"), "`url` must start with https:// or http://");
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "`url` can't hold a user or a password. Have the receiver check the signature"
        );
        self.transport.check_address(&url).await?;
        Ok(filter)
    }
}
