//! Events: reading the log, delivering it by webhooks, and adding the commits that our pointer doesn't decide.

mod delivery;
mod log;
mod sightings;
mod signature;
mod subscriptions;

pub use self::log::{EventLog, EventPage, EventRequest, MAX_PAGE_EVENTS, RecentEvents};
pub(crate) use self::sightings::{Sighting, Sightings, run_after_commit};
pub use self::subscriptions::{SubscriptionDetails, SubscriptionSpec, SubscriptionStatus, Subscriptions};
