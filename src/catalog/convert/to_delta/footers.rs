//! Reads data files' footers, each once, for the names, ids and types that manifests don't show.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::Request;
use super::scan::Draft;
use super::state::State;
use crate::cpu::ahead;
use crate::delta::Footer;
use crate::error::{Error, Result};
use crate::storage::Location;

const CONCURRENT_READS: usize = 64;

/// Reads the unread footers of files that have deletes, and up to `budget` others, spread evenly.
pub async fn verify(request: &Request, drafts: &mut [Draft], state: &mut State, budget: usize) -> Result<()> {
    let unread = || {
        let files = drafts.iter().enumerate().flat_map(|(at, draft)| {
            draft.files.iter().enumerate().map(move |(position, file)| ((at, position), file))
        });
        files.filter(|(_, file)| file.shape.is_none())
    };
    let (count, mut chosen) = (unread().count(), Vec::new());
    let budget = budget.min(count);
    for (rank, (place, file)) in unread().enumerate() {
        // A vector is cut to the file's rows, so their number must be sure.
        if (rank * budget) % count < budget || file.deletes != 0 {
            chosen.push((place, file.location(&request.folder)?, file.size));
        }
    }

    let store = request.table.paths().store().clone();
    let start = move |(place, location, size): (_, Location, _)| {
        let store = store.clone();
        ahead(async move {
            Ok((place, Footer::read(&store, &location, size).await.map_err(reworded(&location))?))
        })
    };
    let mut footers = stream::iter(chosen).map(start).buffered(CONCURRENT_READS).boxed();
    let mut shapes: HashMap<_, _> = state.shapes.iter().map(|(id, fields)| (fields.clone(), *id)).collect();
    while let Some(((at, position), Footer { size, rows, fields, .. })) = footers.try_next().await? {
        let shape = *shapes.entry(fields).or_insert_with_key(|fields| {
            state.last_id += 1;
            state.shapes.insert(state.last_id, fields.clone());
            state.last_id
        });
        let file = &mut drafts[at].files[position];
        (file.size, file.rows, file.shape) = (size, rows, Some(shape));
    }
    Ok(())
}

/// The footer reader's remedy for a missing file is Delta's.
fn reworded(file: &Location) -> impl FnOnce(Error) -> Error + '_ {
    move |error| match error.code() {
        Some("file-missing") => Error::refused(
            "file-missing",
            format!("{file} is listed in a manifest but does not exist. Restore it, or roll the table back"),
        ),
        _ => error,
    }
}
