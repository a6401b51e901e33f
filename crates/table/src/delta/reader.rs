//! Reads the data files that a Delta log names.

use roaring::RoaringTreemap;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_delta::{Add, DeletionVector, resolve};
use sandur_iceberg::types::Field;
use sandur_storage::{Location, Store};

use super::schema::DeltaSchema;
use crate::rows::{DeltaRules, FileRows, PartitionValues, Rows};

pub struct DeltaReader {
    store: Store,
    folder: Location,
    pub(super) rules: DeltaRules,
}

impl DeltaReader {
    /// `fields` are some or all of the columns of `schema`, in its order, with the ids that reads will use.
    pub fn new(store: Store, folder: Location, schema: &DeltaSchema, fields: &[Field]) -> Result<Self> {
        Ok(Self { store, folder, rules: schema.reading_rules(fields)? })
    }

    /// The rows of a live file that its deletion vector leaves. `fields` must hold no partition column.
    pub async fn rows(&self, add: &Add, fields: &[Field]) -> Result<FileRows> {
        let rows = Rows::Except(self.deleted(add).await?);
        match self.open(add, &PartitionValues::new(), fields, rows).await {
            Err(error) if error.kind() == ErrorKind::NoSuchFile => {
                let message =
                    format!("{error}. Restore the file, or take it out of the table with FSCK REPAIR TABLE");
                Err(Error::refused("file-missing", message))
            }
            opened => opened,
        }
    }

    /// The data file, and the file of its deletion vector.
    pub(super) fn locations(&self, add: &Add) -> Result<Vec<Location>> {
        let mut locations = vec![resolve(&self.folder, &add.path)?];
        if let Some(vector) = deletion_vector(add) {
            locations.extend(vector.file(&self.folder)?);
        }
        Ok(locations)
    }

    pub(super) async fn deleted(&self, add: &Add) -> Result<RoaringTreemap> {
        let Some(vector) = deletion_vector(add) else { return Ok(RoaringTreemap::new()) };
        vector.read(&self.store, &self.folder, &resolve(&self.folder, &add.path)?).await
    }

    pub(super) async fn open(
        &self,
        add: &Add,
        partition: &PartitionValues,
        fields: &[Field],
        rows: Rows,
    ) -> Result<FileRows> {
        let location = resolve(&self.folder, &add.path)?;
        self.rules.open_file(&self.store, location, add.size, partition, fields, rows).await
    }
}

fn deletion_vector(add: &Add) -> Option<&DeletionVector> {
    add.deletion_vector.as_deref().filter(|vector| vector.cardinality > 0)
}
