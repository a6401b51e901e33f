//! Reads the event log for a caller, waits for it to grow, and deletes what has expired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sandur_core::clock::{MINUTE_MS, SECOND_MS, now_ms};
use sandur_core::error::{Error, Result, ensure};
use sandur_state::access::{Actor, Call};
use sandur_state::events::{Event, EventFilter, EventId};
use sandur_state::{Db, Id};
use tokio_util::sync::CancellationToken;

use crate::capacity::count_against;
use crate::locks::SharedReads;

pub const MAX_PAGE_EVENTS: usize = 1000;
const MAX_WAIT: Duration = Duration::from_secs(60);
const EVENTS_PER_QUERY: usize = 1000;
/// Bounds the work of a request that wants few of a long log's events.
const QUERIES_PER_PAGE: usize = 50;
/// The same for a list of recent events, which a person waits for.
const QUERIES_PER_RECENT_PAGE: usize = 10;
/// Waiters poll, so that a commit has nobody to wake, and those of other replicas are found as soon as ours.
const POLL_INTERVAL_MS: i64 = 200;
/// A caller who has waited this long has their grants read again.
const GRANTS_LIFETIME: Duration = Duration::from_secs(2);
/// In place of an id: the end of the log.
const LATEST: &str = "latest";

pub struct EventRequest {
    /// An event's id, or `latest`. Without it, the page starts at the oldest event that is kept.
    pub after: Option<String>,
    pub filter: EventFilter,
    pub limit: usize,
    /// How long to wait if there is no event yet.
    pub wait: Duration,
}

pub struct EventPage {
    pub events: Vec<Event>,
    /// The last event that was looked at, whether or not it was wanted.
    pub next: EventId,
    /// Whether the log is known to go on after `next`.
    pub has_more: bool,
}

pub struct RecentEvents {
    /// Newest first.
    pub events: Vec<Event>,
    /// The oldest event that was looked at, if there may be older ones.
    pub next: Option<EventId>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct EventLog {
    db: Db,
    newest: Arc<SharedReads<Result<EventId>, ()>>,
    /// Waiting requests count against this as against a connection, so they can't take all the room for requests.
    waiters: Id,
    stop: CancellationToken,
}

impl EventLog {
    /// Every wait ends at `stop`.
    pub fn new(db: Db, stop: CancellationToken) -> Self {
        Self { db, newest: Arc::default(), waiters: Id::generate(), stop }
    }

    /// The events that the caller may see, oldest first. Each that was committed before this call is in the page, or
    /// follows its `next`.
    #[sandur_core::boxed]
    pub async fn read(&self, call: &Call, request: EventRequest) -> Result<EventPage> {
        let EventRequest { after, filter, limit, wait } = request;
        filter.check()?;
        ensure!((1..=MAX_PAGE_EVENTS).contains(&limit), "`limit` is from 1 to {MAX_PAGE_EVENTS}");
        ensure!(wait <= MAX_WAIT, "`wait-seconds` is at most {}", MAX_WAIT.as_secs());
        let mut grants_read = Instant::now();
        let deadline = grants_read + wait;
        let newest = self.newest().await?;
        let after = match after.as_deref() {
            None | Some("") => None,
            Some(LATEST) => Some(newest),
            Some(id) => Some(id.parse::<EventId>()?),
        };
        let mut page = self.page(call, after, &filter, limit).await?;
        let mut current = call.clone();
        while page.events.is_empty() && !page.has_more && self.wait_beyond(&page.next, deadline).await? {
            if grants_read.elapsed() >= GRANTS_LIFETIME {
                grants_read = Instant::now();
                let actor = Actor::of(call);
                current = actor.call(&self.db, call.request_id.clone()).await?;
            }
            page = self.page(&current, Some(page.next), &filter, limit).await?;
        }
        Ok(page)
    }

    /// The newest events that the caller may see, or the newest before the one with the id `before`.
    #[sandur_core::boxed]
    pub async fn recent(
        &self,
        call: &Call,
        filter: &EventFilter,
        before: Option<&str>,
        limit: usize,
    ) -> Result<RecentEvents> {
        filter.check()?;
        ensure!((1..=MAX_PAGE_EVENTS).contains(&limit), "`limit` is from 1 to {MAX_PAGE_EVENTS}");
        let next = before.map(str::parse::<EventId>).transpose();
        let next = next
            .map_err(|_| Error::invalid("`before` is the `next` of an earlier answer, or an event's `id`"))?;
        // This gives the newest events their positions.
        self.newest().await?;
        let mut page = RecentEvents { events: Vec::new(), next };
        for _ in 0..QUERIES_PER_RECENT_PAGE {
            let batch = self.db.events_before(page.next.as_ref(), EVENTS_PER_QUERY as i64).await?;
            let is_last = batch.len() < EVENTS_PER_QUERY;
            for event in batch {
                if page.events.len() == limit {
                    return Ok(page);
                }
                page.next = Some(event.id.clone());
                if event.is_visible_to(&call.caller) && filter.matches(&event) {
                    page.events.push(event);
                }
            }
            if is_last {
                page.next = None;
                break;
            }
        }
        Ok(page)
    }

    /// The id that `after` stands for. Refused unless the log can go on from there.
    pub(super) async fn position(&self, after: Option<&str>) -> Result<EventId> {
        match after {
            None | Some(LATEST) => self.newest().await,
            Some(id) => {
                let id = id.parse::<EventId>()?;
                Ok(self.db.events_after(Some(&id), 0).await?.0)
            }
        }
    }

    /// As of no earlier than this call.
    #[sandur_core::boxed]
    pub(super) async fn newest(&self) -> Result<EventId> {
        self.newest.read((), self.db.newest_event()).await
    }

    async fn page(
        &self,
        call: &Call,
        after: Option<EventId>,
        filter: &EventFilter,
        limit: usize,
    ) -> Result<EventPage> {
        let (start, mut batch) = self.db.events_after(after.as_ref(), EVENTS_PER_QUERY as i64).await?;
        let mut page = EventPage { events: Vec::new(), next: start, has_more: true };
        let mut queries = 1;
        loop {
            let is_last = batch.len() < EVENTS_PER_QUERY;
            for event in batch {
                if page.events.len() == limit {
                    return Ok(page);
                }
                page.next = event.id.clone();
                if event.is_visible_to(&call.caller) && filter.matches(&event) {
                    page.events.push(event);
                }
            }
            page.has_more = !is_last;
            if is_last || page.events.len() == limit || queries == QUERIES_PER_PAGE {
                return Ok(page);
            }
            batch = self.db.events_after(Some(&page.next), EVENTS_PER_QUERY as i64).await?.1;
            queries += 1;
        }
    }

    /// False if the log has no event after `seen` by the deadline.
    async fn wait_beyond(&self, seen: &EventId, deadline: Instant) -> Result<bool> {
        while Instant::now() < deadline {
            count_against(self.waiters, None).map_err(|_| {
                Error::unavailable("Too many requests wait for events (--max-requests). Try again")
            })?;
            // All waiters wake at the same moment, and so share their queries.
            let pause =
                Duration::from_millis((POLL_INTERVAL_MS - now_ms() % POLL_INTERVAL_MS).unsigned_abs());
            if self.stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                break;
            }
            if seen.is_before(&self.newest().await?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deletes events that are older than `retention_ms`, until `stop`. Every replica does this.
    pub async fn forget_expired(self, retention_ms: i64, stop: CancellationToken) {
        let interval = Duration::from_millis(retention_ms.clamp(SECOND_MS, MINUTE_MS).unsigned_abs());
        let rounds = async {
            loop {
                tokio::time::sleep(interval).await;
                if let Err(error) = self.forget_before(now_ms() - retention_ms).await {
                    tracing::warn!(%error, "cannot delete expired events");
                }
            }
        };
        stop.run_until_cancelled(rounds).await;
    }

    async fn forget_before(&self, time_ms: i64) -> Result<()> {
        // Only numbered events are deleted, and there may be no reader to number them.
        self.newest().await?;
        self.db.forget_events_before(time_ms).await
    }
}
