//! The entries of the sidebar. Those of a table's tabs and actions are in `screens/table/mod.rs`.

use sandur_state::Warehouse;
use sandur_state::access::{Caller, Level};

use super::address::Url;
use super::icon::Icon;
use super::parts::Link;

/// Each group has a heading, which may be empty. One that has no entry for the caller is left out.
const SIDEBAR: &[(&str, &[Entry])] = &[
    ("", &[entry("Home", Icon::Home, Target::Top(""), Audience::Everyone)]),
    (
        "Warehouse",
        &[
            entry("Browse", Icon::Namespace, Target::InWarehouse(""), Audience::Everyone),
            entry("Search", Icon::Search, Target::InWarehouse("search"), Audience::Everyone),
            entry("Imports", Icon::Import, Target::InWarehouse("imports"), Audience::WarehouseManagers),
            entry("Schedules", Icon::Clock, Target::InWarehouse("schedules"), Audience::Managers),
            entry("Activity", Icon::Activity, Target::InWarehouse("activity"), Audience::Everyone),
        ],
    ),
    (
        "Catalog",
        &[
            entry("Warehouses", Icon::Warehouse, Target::Top("warehouses"), Audience::Everyone),
            entry("Connections", Icon::Connection, Target::Top("connections"), Audience::Everyone),
            entry("Jobs", Icon::Refresh, Target::Top("jobs"), Audience::Everyone),
        ],
    ),
    (
        "Access",
        &[
            entry("Clients", Icon::Key, Target::Top("clients"), Audience::Administrators),
            entry("Roles", Icon::User, Target::Top("roles"), Audience::Administrators),
            entry("Grants", Icon::Shield, Target::Top("grants"), Audience::Managers),
            entry("Subscriptions", Icon::Bell, Target::Top("subscriptions"), Audience::Administrators),
            entry("Audit", Icon::Document, Target::Top("audit"), Audience::Administrators),
        ],
    ),
];

struct Entry {
    label: &'static str,
    icon: Icon,
    target: Target,
    audience: Audience,
}

const fn entry(label: &'static str, icon: Icon, target: Target, audience: Audience) -> Entry {
    Entry { label, icon, target, audience }
}

/// Each with the fixed part of its path.
enum Target {
    Top(&'static str),
    /// Below the current warehouse, or that itself.
    InWarehouse(&'static str),
}

/// Who is offered an entry. Its page decides what they get.
enum Audience {
    Everyone,
    /// Those who hold `manage` on anything.
    Managers,
    /// Those who hold it on the current warehouse.
    WarehouseManagers,
    Administrators,
}

pub(super) struct Group {
    pub heading: &'static str,
    pub links: Vec<(Icon, Link)>,
}

impl Target {
    fn url(&self, warehouse: Option<&Warehouse>) -> Option<Url> {
        let root = warehouse.map(|warehouse| Url::warehouse(&warehouse.name));
        match *self {
            Self::Top(path) => Some(Url::at(path)),
            Self::InWarehouse("") => root,
            Self::InWarehouse(path) => root.map(|root| root.join(path)),
        }
    }
}

impl Audience {
    fn includes(&self, caller: &Caller, warehouse: Option<&Warehouse>) -> bool {
        match (self, warehouse) {
            (Self::Everyone, _) => true,
            (Self::Managers, Some(current)) => {
                caller.require_within(Level::Manage, current.id, &current.name).is_ok()
            }
            (Self::WarehouseManagers, Some(current)) => caller.holds(Level::Manage, &[current.id]),
            (Self::Administrators, _) | (_, None) => caller.is_admin,
        }
    }
}

/// The entry that leads nearest to `here` is the current one.
pub(super) fn groups(caller: &Caller, warehouse: Option<&Warehouse>, here: &Url) -> Vec<Group> {
    let link = |entry: &Entry| {
        if !entry.audience.includes(caller, warehouse) {
            return None;
        }
        Some((entry.icon, Link::new(entry.label, entry.target.url(warehouse)?)))
    };
    let mut groups: Vec<Group> = SIDEBAR
        .iter()
        .map(|&(heading, entries)| Group { heading, links: entries.iter().filter_map(link).collect() })
        .filter(|group| !group.links.is_empty())
        .collect();
    Link::mark_nearest(groups.iter_mut().flat_map(|group| &mut group.links).map(|(_, link)| link), here);
    groups
}
