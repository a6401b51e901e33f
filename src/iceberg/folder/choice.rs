//! Which of a folder's metadata files is the current one.

use super::names::{self, Number};
use super::outline::Outlines;
use super::{Doubt, HINT, Look, NAME_A_FILE, number_of, stem_of};
use crate::error::{Error, Result};
use crate::storage::FileInfo;

impl Look {
    pub(super) async fn choose(&self, hint: Option<&str>) -> Result<(&FileInfo, Vec<Doubt>)> {
        let hinted = hint.map(|hint| self.hinted_by(hint)).unwrap_or_default();
        let hadoop = self.highest(|number| matches!(number, Number::Hadoop(_)));
        let catalog = self.highest(|number| matches!(number, Number::Catalog(_)));
        let outlines = Outlines::read(self, [&hinted[..], &hadoop, &catalog].concat()).await?;
        outlines.refuse_several_tables(&self.folder)?;

        // Between the two numberings, only the time in the files can decide.
        let newest = match (hadoop.is_empty(), catalog.is_empty()) {
            (true, true) => self.files.iter().collect(),
            (false, true) => hadoop.clone(),
            (true, false) => catalog,
            (false, false) => match outlines.last_update(&hadoop).cmp(&outlines.last_update(&catalog)) {
                std::cmp::Ordering::Greater => hadoop.clone(),
                std::cmp::Ordering::Less => catalog,
                std::cmp::Ordering::Equal => [&hadoop[..], &catalog].concat(),
            },
        };
        let hinted_version = match hinted.first() {
            Some(file) => number_of(file),
            None => hint.and_then(hadoop_number),
        };
        let highest_version = hadoop.first().and_then(|file| number_of(file));
        let chosen = match (hint, hinted_version) {
            // A Hadoop writer commits by making the next file, and moves the hint afterwards, if it can.
            (_, Some(Number::Hadoop(_))) if highest_version > hinted_version => hadoop,
            _ if !hinted.is_empty() => hinted,
            (Some(hint), _) if hinted_version.or(names::number(hint)).is_some() => {
                let message = format!(
                    "{HINT} of {} names {hint:?}, but there is no such metadata file, and an older one would be \
                     out of date. Restore the file, or correct the hint. {NAME_A_FILE}",
                    self.folder
                );
                return Err(Error::refused("hinted-metadata-missing", message));
            }
            _ => {
                let file = self.only(&newest)?;
                return Ok((file, vec![self.unconfirmed(file)]));
            }
        };
        let file = self.only(&chosen)?;
        let is_newer = |other: &&FileInfo| match (number_of(other), number_of(file)) {
            (Some(Number::Catalog(other)), Some(Number::Catalog(chosen))) => other > chosen,
            _ => outlines.last_update(&[other]) > outlines.last_update(&[file]),
        };
        let passed_over = newest.into_iter().find(is_newer).map(|newer| Doubt {
            code: "newer-metadata-ignored",
            details: format!(
                "{HINT} leads to {}, but {} is newer. If its writer doesn't keep the hint, remove the hint",
                file.location.name(),
                newer.location.name()
            ),
        });
        Ok((file, passed_over.into_iter().collect()))
    }

    /// The files that a hint can mean, in the first reading of it that fits any.
    fn hinted_by(&self, hint: &str) -> Vec<&FileInfo> {
        let with = |fits: &dyn Fn(&FileInfo) -> bool| self.files.iter().filter(|file| fits(file)).collect();
        let numbered = |number: Option<Number>| with(&|file| number.is_some() && number_of(file) == number);
        let readings: [Vec<_>; 4] = [
            numbered(hadoop_number(hint)),
            with(&|file| stem_of(file) == hint),
            with(&|file| stem_of(file).strip_prefix('v') == Some(hint)),
            numbered(names::digits(hint).map(Number::Catalog)),
        ];
        readings.into_iter().find(|files| !files.is_empty()).unwrap_or_default()
    }

    /// The files that have the highest number of a numbering.
    fn highest(&self, is_wanted: fn(&Number) -> bool) -> Vec<&FileInfo> {
        let highest = self.files.iter().filter_map(number_of).filter(is_wanted).max();
        self.files.iter().filter(|file| highest.is_some() && number_of(file) == highest).collect()
    }

    fn only<'a>(&self, candidates: &[&'a FileInfo]) -> Result<&'a FileInfo> {
        if let [file] = candidates {
            return Ok(file);
        }
        let names: Vec<_> = candidates.iter().take(10).map(|file| file.location.name()).collect();
        let message = format!(
            "Nothing in {} says which of {} is current; one may be a commit that failed. {NAME_A_FILE}",
            self.folder,
            names.join(" and ")
        );
        Err(Error::refused("ambiguous-metadata", message))
    }

    fn unconfirmed(&self, file: &FileInfo) -> Doubt {
        let hint = if self.hint.is_some() { format!(" ({HINT} names no file)") } else { String::new() };
        let details = format!(
            "{} is the newest metadata file by name, but no catalog confirmed it{hint}: it could be a commit \
             that failed. To be certain, link the table through its catalog, or name a metadata file",
            file.location.name()
        );
        Doubt { code: "unconfirmed-metadata", details }
    }
}

fn hadoop_number(hint: &str) -> Option<Number> {
    names::digits(hint.strip_prefix('v').unwrap_or(hint)).map(Number::Hadoop)
}
