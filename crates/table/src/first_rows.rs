//! Reads the start of a version without listing all its files.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::cpu::spawned;
use sandur_core::error::Result;
use sandur_iceberg::types::Field;

use crate::rows::{Batches, Rows};
use crate::snapshot::{File, Snapshot};

/// How many files have their footer and deletes read before their turn.
const FILES_AHEAD: usize = 8;

impl Snapshot {
    /// As [`Self::rows`], for a caller who wants only a few, and soon drops the rest. They always come in the same
    /// order.
    pub async fn first_rows(&self, fields: &[Field]) -> Result<Batches> {
        let Some(version) = self.version else { return Ok(stream::empty().boxed()) };
        let fields = Arc::<[Field]>::from(fields);
        let open = move |file: File| {
            let fields = fields.clone();
            spawned(async move {
                let deleted = file.deleted().await?;
                file.read(&fields, Rows::Except(deleted)).await
            })
        };
        let files = self.contents.stream_files(version).await?;
        let opened = files.map_ok(open).try_buffered(FILES_AHEAD).boxed();
        Ok(opened.try_flatten().boxed())
    }
}
