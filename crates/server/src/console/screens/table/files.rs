//! A table's data files, counted by their size.

use askama::Template;
use sandur_catalog::TableAction;
use sandur_core::error::Result;
use sandur_operations::inspect::FileSizeBucket;

use super::{TablePage, table_route};
use crate::App;
use crate::console::address::Url;
use crate::console::filters::{self, size};
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::routes::{Route, get};

/// Only for the hint. Optimize decides by itself which files are worth merging.
const SMALL_BYTES: u64 = 16 << 20;

pub(super) fn routes() -> Vec<Route> {
    vec![get(table_route!("/files"), show), get(table_route!("/files/sizes"), show_sizes)]
}

#[derive(Template)]
#[template(
    source = r#"{% import "ui.html" as ui %}{{ ui::fragment(sizes, "the sizes of the files") }}"#,
    ext = "html"
)]
struct Files {
    sizes: Url,
}

#[derive(Template)]
#[template(path = "table/file_sizes.html")]
struct Histogram {
    files: u64,
    total_bytes: u64,
    /// `None` without files.
    mean_bytes: Option<u64>,
    bars: Vec<Bar>,
    /// How many files are small, if most are.
    small_files: Option<u64>,
    small_size: String,
    optimize: Option<Url>,
}

struct Bar {
    label: String,
    files: u64,
    total_bytes: u64,
    /// Of the longest bar.
    percent: u64,
}

async fn show(table: TablePage) -> Result<Page> {
    table.tab(Ok(Files { sizes: table.url().join("files").join("sizes") }))
}

async fn show_sizes(app: App, table: TablePage) -> Result<Page> {
    let buckets =
        app.inspector.file_sizes(&table.call, &table.warehouse, &table.entry.identifier).await?.buckets;
    let files: u64 = buckets.iter().map(|bucket| bucket.files).sum();
    let total_bytes = buckets.iter().map(|bucket| bucket.bytes).fold(0, u64::saturating_add);
    let small: u64 =
        buckets.iter().filter(|bucket| bucket.min_bytes < SMALL_BYTES).map(|bucket| bucket.files).sum();
    let fullest = buckets.iter().map(|bucket| bucket.files).fold(1, u64::max);
    let histogram = Histogram {
        files,
        total_bytes,
        mean_bytes: total_bytes.checked_div(files),
        bars: buckets.iter().map(|bucket| Bar::new(bucket, fullest)).collect(),
        small_files: (small > 1 && small > files / 2).then_some(small),
        small_size: round_size(SMALL_BYTES),
        optimize: table.offers(TableAction::Optimize).then(|| table.url().join("optimize")),
    };
    table.section("File sizes", &histogram)
}

impl Bar {
    fn new(bucket: &FileSizeBucket, fullest: u64) -> Self {
        let label = match (bucket.min_bytes, bucket.below_bytes) {
            (0, Some(below)) => format!("Under {}", round_size(below)),
            (min, Some(below)) => format!("{} to {}", round_size(min), round_size(below)),
            (min, None) => format!("{} or more", round_size(min)),
        };
        // Rounded up, so that a single file shows.
        let percent = (bucket.files * 100).div_ceil(fullest);
        Self { label, files: bucket.files, total_bytes: bucket.bytes, percent }
    }
}

fn round_size(bytes: u64) -> String {
    size(bytes.into()).replace(".0", "")
}
