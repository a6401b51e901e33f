//! A file's values by field id, in the order in which they were written.

use std::sync::OnceLock;

/// Up to this many entries, a search through all of them is cheaper than an index.
const MAX_UNINDEXED: usize = 256;

#[derive(Clone, Debug, Default)]
pub(super) struct ByField<T> {
    entries: Vec<(i32, T)>,
    /// Positions in `entries`, by field id. Made by the first look-up in a wide file.
    index: OnceLock<Box<[usize]>>,
}

impl<T> ByField<T> {
    pub fn with_capacity(fields: usize) -> Self {
        Self { entries: Vec::with_capacity(fields), index: OnceLock::new() }
    }

    pub fn push(&mut self, field_id: i32, value: T) {
        self.index.take();
        self.entries.push((field_id, value));
    }

    pub fn clear(&mut self) {
        self.index.take();
        self.entries.clear();
    }

    pub fn entries(&self) -> &[(i32, T)] {
        &self.entries
    }

    /// Of the first entry for this field.
    pub fn position(&self, field_id: i32) -> Option<usize> {
        if self.entries.len() <= MAX_UNINDEXED {
            return self.entries.iter().position(|(id, _)| *id == field_id);
        }
        let index = self.index.get_or_init(|| {
            let mut positions: Box<[usize]> = (0..self.entries.len()).collect();
            positions.sort_by_key(|&position| self.entries[position].0);
            positions
        });
        let position = *index.get(index.partition_point(|&position| self.entries[position].0 < field_id))?;
        (self.entries[position].0 == field_id).then_some(position)
    }
}

impl<T: PartialEq> PartialEq for ByField<T> {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl<T: Eq> Eq for ByField<T> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_up_finds_the_first_entry_at_any_width_and_in_any_order() {
        let mut values = ByField::default();
        for pushed in 0..2 * MAX_UNINDEXED as i32 {
            values.push(pushed * 37 % 401, ());
            for id in [-1, 0, 37, pushed * 37 % 401, 400, 401] {
                assert_eq!(values.position(id), values.entries().iter().position(|entry| entry.0 == id));
            }
        }
    }
}
