//! A commit as a writer reads it, for the fuzz targets.

use super::Definition;
use super::records::parse;
use crate::error::{Error, Result};
use crate::storage::Location;

pub fn read_definition(lines: &[u8], folder: &Location) -> Result<Definition> {
    let records = parse(lines, folder).map_err(|cause| Error::invalid(cause.to_string()))?;
    let find = |name: &str| {
        let found = records.iter().find(|record| record.name == name);
        found.ok_or_else(|| Error::invalid(format!("The commit has no {name}")))
    };
    Definition::of(find("protocol")?.read()?, find("metaData")?.read()?)
}
