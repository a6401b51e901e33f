//! A duration or a size, which is typed as a whole number beside a choice of units.

use crate::console::filters::{counted, size};

/// Each with its name in the singular, smallest first.
type Units = &'static [(&'static str, u64)];

const SECONDS: Units = &[("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400)];
const BYTES: Units = &[("byte", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)];

#[derive(Clone, Copy)]
pub(crate) struct Amount {
    units: Units,
    /// The unit that is chosen while the field is blank.
    pub(super) usual_unit: &'static str,
}

impl Amount {
    pub(super) const fn duration(usual_unit: &'static str) -> Self {
        Self { units: SECONDS, usual_unit }
    }

    pub(super) const fn size(usual_unit: &'static str) -> Self {
        Self { units: BYTES, usual_unit }
    }

    /// The value and the label of each unit, and whether it is the chosen one.
    pub(super) fn choices(self, chosen: Option<&str>) -> Vec<(&'static str, String, bool)> {
        let chosen = chosen.unwrap_or(self.usual_unit);
        let label = |unit: &str| if unit.ends_with('B') { unit.to_owned() } else { format!("{unit}s") };
        self.units.iter().map(|&(unit, _)| (unit, label(unit), unit == chosen)).collect()
    }

    /// In seconds or bytes. `None` if that is too large, or the unit is unknown.
    pub(super) fn total(self, count: u64, unit: &str) -> Option<u64> {
        let &(_, factor) = self.units.iter().find(|&&(other, _)| other == unit)?;
        count.checked_mul(factor)
    }

    /// Exactly, so that a form which is saved as it was shown changes nothing.
    pub(super) fn in_largest_unit(self, total: u64) -> (u64, &'static str) {
        let fitting = self.units.iter().rfind(|&&(_, factor)| total.max(1).is_multiple_of(factor));
        fitting.map_or((total, ""), |&(unit, factor)| (total / factor, unit))
    }

    pub(super) fn describe(self, total: u64) -> String {
        if self.units == BYTES { size(total.into()) } else { span(total) }
    }
}

/// `90 minutes` or `7 days`.
pub(crate) fn span(seconds: u64) -> String {
    let (count, unit) = Amount::duration("second").in_largest_unit(seconds);
    counted(count, unit)
}
