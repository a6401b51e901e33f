//! What the check of a shortcut found, with the button that links it.

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_catalog::convert::{ShortcutCheck, Status, Verdict};
use sandur_catalog::shortcuts::ShortcutSpec;

use super::full_name;
use crate::console::filters;
use crate::console::icon::Icon;
use crate::console::parts::{Badge, Tone};

#[derive(Template)]
#[template(path = "link/check.html")]
pub(super) struct Check {
    name: String,
    location: String,
    is_folder: bool,
    tables: Vec<CheckedTable>,
    has_more: bool,
    /// Of the values that were checked. The form sends it back.
    fingerprint: String,
    /// Linking was asked for, but with other values than those of the check before.
    is_repeated: bool,
}

impl HtmlSafe for Check {}

struct CheckedTable {
    format: Option<Badge>,
    result: Badge,
    verdict: Verdict,
}

impl Check {
    pub fn new(spec: &ShortcutSpec, found: ShortcutCheck, fingerprint: String, is_repeated: bool) -> Self {
        Self {
            name: full_name(spec),
            location: spec.location.to_string(),
            is_folder: spec.name.is_none(),
            tables: found.tables.into_iter().map(CheckedTable::new).collect(),
            has_more: found.has_more,
            fingerprint,
            is_repeated,
        }
    }

    fn has_refusals(&self) -> bool {
        self.tables.iter().any(|table| table.verdict.status == Status::Failed)
    }
}

impl CheckedTable {
    fn new(verdict: Verdict) -> Self {
        let result = match verdict.status {
            Status::Succeeded if verdict.notes.is_empty() => Badge::new("Exact", Tone::Good),
            Status::Succeeded => Badge::new("Exact, with notes", Tone::Good),
            Status::Failed => Badge::new("Refused", Tone::Bad),
            Status::Pending | Status::Running => Badge::new("Not checked in time", Tone::Warning),
        };
        Self { format: verdict.format.map(Badge::of_format), result, verdict }
    }

    fn has_repairs(&self) -> bool {
        self.verdict.repairs.files > 0
    }
}
