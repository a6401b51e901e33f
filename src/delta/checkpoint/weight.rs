//! How many bytes it takes to read a version, learned before they are read.

use futures::TryStreamExt;

use super::CheckpointFile;
use crate::cpu::compute;
use crate::delta::Log;
use crate::delta::commit::pieces;
use crate::delta::log::{is_json, sidecar_location};
use crate::error::Result;
use crate::storage::{Location, Store};

type Spend<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

impl Log {
    /// Gives `spend` the inflated size of each file that makes up `version`. An error from it leaves that
    /// file unread.
    pub async fn weigh(&self, store: &Store, version: u64, spend: Spend<'_>) -> Result<()> {
        let segment = self.segment(version)?;
        segment.commits.iter().try_for_each(|commit| spend(commit.size))?;
        let mut sidecars = Vec::new();
        for part in segment.checkpoint {
            if is_json(&part) {
                spend(part.size)?;
                let mut pieces = pieces(store, &part);
                while let Some(piece) = pieces.try_next().await? {
                    sidecars.extend(compute(move || piece.header()).await?.sidecars);
                }
            } else {
                let file = open_weighed(store, part.location, Some(part.size), spend).await?;
                sidecars.extend(file.header().await?.sidecars);
            }
        }
        for path in &sidecars {
            open_weighed(store, sidecar_location(&self.folder, path)?, None, spend).await?;
        }
        Ok(())
    }
}

async fn open_weighed(
    store: &Store,
    location: Location,
    size: Option<u64>,
    spend: Spend<'_>,
) -> Result<CheckpointFile> {
    let file = CheckpointFile::open(store.clone(), location, size).await?;
    let chunks = file.metadata.metadata().row_groups().iter().flat_map(|group| group.columns());
    let sizes = chunks.map(|chunk| chunk.uncompressed_size().max(chunk.compressed_size()).unsigned_abs());
    spend(sizes.fold(0, u64::saturating_add))?;
    Ok(file)
}
