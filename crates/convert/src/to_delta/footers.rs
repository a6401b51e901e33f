//! Reads data files' footers, each once, for the names, ids and types that manifests don't show.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use sandur_core::error::{Error, Result};
use sandur_parquet::{FileField, Footer};
use sandur_storage::{Location, Store};

use super::request::Request;
use super::scan::SegmentDraft;
use super::state::State;
use crate::footers::read_all;
use crate::rules::to_delta::DeltaPlan;

const CONCURRENT_SCANS: usize = 32;

/// Gives every file of the drafts its size, rows, shape and marks.
pub async fn read_new(
    request: &Request,
    plan: &Arc<DeltaPlan>,
    drafts: &mut [SegmentDraft],
    state: &mut State,
) -> Result<()> {
    let mut unread = Vec::new();
    for (at, draft) in drafts.iter().enumerate() {
        for (position, file) in draft.files.iter().enumerate() {
            if state.fields_of(&file.record).is_none() {
                unread.push(((at, position), file.record.location(&request.folder)?, file.record.size));
            }
        }
    }
    if unread.is_empty() {
        return Ok(());
    }
    let store = request.table.paths().store().clone();
    let footers =
        read_all(&store, unread, &request.progress, |place, location, footer| (place, location, footer));
    let shared_plan = plan.clone();
    let scan = move |((at, position), location, footer): ((usize, usize), Location, Footer)| {
        let scanned = scanned(store.clone(), shared_plan.clone(), location, footer);
        async move { Ok::<_, Error>((at, position, scanned.await?)) }
    };
    let mut footers = footers.map_ok(scan).try_buffered(CONCURRENT_SCANS).boxed();

    let mut shapes: HashMap<Vec<FileField>, u64> =
        state.shapes.iter().map(|(id, fields)| (fields.clone(), *id)).collect();
    // Most files have the shape of the one before, and then needn't be hashed.
    let mut last: Option<(Arc<Vec<FileField>>, u64)> = None;
    while let Some((at, position, footer)) = footers.try_next().await? {
        let file = &mut drafts[at].files[position];
        file.record.size = footer.size;
        file.record.rows = footer.rows;
        file.record.marks = plan.marks(&footer, &file.partition);
        let shape = match last {
            Some((fields, shape)) if fields == footer.fields => shape,
            _ => *shapes.entry(footer.fields.to_vec()).or_insert_with_key(|fields| {
                state.last_id += 1;
                state.shapes.insert(state.last_id, fields.clone());
                state.last_id
            }),
        };
        file.record.shape = Some(shape);
        last = Some((footer.fields, shape));
    }
    Ok(())
}

/// The footer, with what only the values of some leaves can tell.
pub async fn scanned(
    store: Store,
    plan: Arc<DeltaPlan>,
    file: Location,
    mut footer: Footer,
) -> Result<Footer> {
    let leaves = plan.leaves_to_scan(&footer);
    if !leaves.is_empty() {
        footer.scan_ranges(&store, &file, &leaves).await?;
    }
    Ok(footer)
}
