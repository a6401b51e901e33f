//! Checks the footers of files that were listed on the log's word alone.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::batch::Step;
use super::files::{Manifest, runs_of, spread};
use crate::cpu::ahead;
use crate::error::Result;
use crate::iceberg::manifest::ManifestContent;

/// Each reads many footers at once.
const CONCURRENT_MANIFESTS: usize = 2;

/// The same manifests with up to `budget` more files checked, rewritten where a footer contradicts them.
pub async fn check_footers(
    step: &Arc<Step>,
    manifests: &[Manifest],
    mut budget: usize,
) -> Result<Vec<Manifest>> {
    let mut checks = Vec::with_capacity(manifests.len());
    for manifest in manifests {
        let count = manifest.unverified_files().min(budget);
        budget -= count;
        checks.push(check(step.clone(), manifest.clone(), count));
    }
    stream::iter(checks).map(ahead).buffered(CONCURRENT_MANIFESTS).boxed().try_collect().await
}

async fn check(step: Arc<Step>, manifest: Manifest, count: usize) -> Result<Manifest> {
    if count == 0 {
        return Ok(manifest);
    }
    let mut listed = manifest.clone().read(step.output.clone(), Some(step.plan.partition_type()?)).await?;
    let unverified: Vec<_> =
        (0..listed.len()).filter(|&position| listed[position].checked.is_none()).collect();
    // A file with a deletion vector is checked when it gets one, so none of these has one.
    let chosen = spread(count, unverified.len()).map(|nth| (unverified[nth], false)).collect();
    if !step.footers.check(&step.source, &step.plan, &mut listed, chosen).await? {
        return Ok(Manifest { checked: runs_of(&listed), ..manifest });
    }
    step.place_in_time(&mut listed);
    step.write(ManifestContent::Data, Some(manifest.slot), listed).await
}
