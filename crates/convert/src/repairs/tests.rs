use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use bytes::Bytes;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use sandur_delta::path_hash;
use sandur_parquet::repair::{Column, Content, LeafType, Literal, Patch, Repair, RepairKind, SourceFile};
use sandur_storage::{Location, Store};
use uuid::Uuid;

use super::{FileRepair, RepairedFile, Repairs, source_of};
use crate::output::{Output, was_written_by};
use crate::recorder::Recorder;
use crate::{Progress, footers};

fn parquet_file(rows: i64) -> Bytes {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
    let batch = RecordBatch::try_from_iter([("a", values)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap().into()
}

fn repair_of(contents: Vec<Content>) -> Arc<Repair> {
    let column = |(at, content)| Column { name: format!("c{at}"), id: None, content };
    let columns = contents.into_iter().enumerate().map(column).collect();
    Arc::new(Repair { columns, time_zone: None, ignores_calendar: false })
}

struct Table {
    recorder: Arc<Recorder>,
    store: Store,
    invocation_id: Uuid,
    output: Output,
    progress: Progress,
    files: Vec<FileRepair>,
}

impl Table {
    /// Each file has a row more than the one before, and its column is to be renamed.
    async fn new(count: i64) -> Self {
        let root = Location::parse("s3://lake/t").unwrap();
        let recorder = Arc::new(Recorder::default());
        let store = Store::new(root.clone(), recorder.clone());
        let mut files = Vec::new();
        for at in 0..count {
            let content = parquet_file(1000 + at);
            let location = root.join(&format!("data/{at}.parquet")).unwrap();
            let source = SourceFile { store: store.clone(), location, size: content.len() as u64 };
            store.put(&source.location, content).await.unwrap();
            files.push(FileRepair { source, repair: repair_of(vec![Content::Kept { source: 0 }]) });
        }
        recorder.take();
        let invocation_id = Uuid::now_v7();
        let output = Output::new(store.clone(), root.join("out").unwrap(), invocation_id);
        Self { recorder, store, invocation_id, output, progress: Progress::default(), files }
    }

    fn repairs(&self, max_bytes: u64, stored_bytes: u64) -> Repairs {
        Repairs::new(&self.output, max_bytes, stored_bytes, &self.progress, false)
    }

    /// How many reads, and how many other requests, there were since the last call.
    fn requests(&self) -> (usize, usize) {
        let requests = self.recorder.take();
        let reads = requests.iter().filter(|request| request.starts_with("GET")).count();
        (reads, requests.len() - reads)
    }

    async fn assert_nothing_left(&self) {
        assert!(self.output.list().await.unwrap().is_empty());
        assert_eq!(self.output.position(), 0);
    }
}

#[tokio::test]
async fn a_small_file_takes_one_read_and_one_write() {
    let table = Table::new(150).await;
    let repairs = table.repairs(u64::MAX, 7);
    let copies = repairs.copy(table.files.clone()).await.unwrap();
    assert_eq!(table.requests(), (150, 150));
    for (copy, file) in copies.iter().zip(&table.files) {
        assert_eq!(source_of(copy.location.as_str()), Some(path_hash(file.source.location.as_str())));
        assert_eq!(table.store.head(&copy.location).await.unwrap().unwrap().size, copy.written.size);
        assert!(was_written_by(&copy.location, table.invocation_id));
        assert!(!was_written_by(&copy.location, Uuid::now_v7()));
    }
    let stored: u64 = copies.iter().map(|copy| copy.written.stored_bytes).sum();
    assert_eq!(repairs.stored_bytes(), stored + 7);
    assert_eq!(table.progress.report().to_string(), "0 of 0 footers read, 150 of 150 files repaired");
    table.output.remove_all().await;
    table.assert_nothing_left().await;
}

#[tokio::test]
async fn a_range_of_a_footer_repair_takes_one_request_at_most() {
    let mut table = Table::new(1).await;
    let constant = Content::Constant { of_type: LeafType::Int, value: Some(Literal::Int(1)) };
    table.files[0].repair = repair_of(vec![constant, Content::Kept { source: 0 }]);
    let patched = table.repairs(u64::MAX, 0).patch(table.files.clone()).await.unwrap().remove(0);
    assert_eq!(patched.written.kind, RepairKind::Footer);
    assert!(patched.written.stored_bytes < 1000);
    let patch = Patch::open(&table.store, &patched.location).await.unwrap();
    assert_eq!(table.requests(), (2, 1));
    let size = patch.size();
    for (range, reads) in [(0..size, 1), (500..600, 1), (size - 2000..size, 1), (size - 8..size, 0)] {
        let pieces: Vec<_> =
            patch.read(&table.files[0].source, &table.store, range.clone()).try_collect().await.unwrap();
        assert_eq!(pieces.concat().len() as u64, range.end - range.start);
        assert_eq!(table.requests(), (reads, 0));
    }
}

#[tokio::test]
async fn too_much_is_refused_before_anything_is_written() {
    let table = Table::new(200).await;
    let total: u64 = table.files.iter().map(|file| file.source.size).sum();
    let refusal = table.repairs(total, total / 2).copy(table.files.clone()).await.unwrap_err();
    assert_eq!(refusal.code(), Some("repair-too-large"));
    assert!(refusal.message().starts_with("200 data files need a repair"), "{refusal}");
    let (_, earlier) = refusal.message().split_once("still need take").unwrap();
    assert!(earlier.contains(&format!("{} bytes", total / 2)), "{refusal}");
    assert_eq!(table.requests().1, 0);

    // Patches of the same files fit, and a sample of the footers shows it.
    table.repairs(total, total / 2).patch(table.files.clone()).await.unwrap();
    assert_eq!(table.requests(), (250, 200));
}

#[tokio::test]
async fn the_limit_holds_where_the_estimate_was_too_low() {
    let mut table = Table::new(3).await;
    let long = Content::Constant {
        of_type: LeafType::Binary,
        value: Some(Literal::Binary(parquet_file(20_000).into())),
    };
    table.files[2].repair = repair_of(vec![Content::Kept { source: 0 }, long]);
    let repairs = table.repairs(70_000, 5);
    assert_eq!(repairs.copy(table.files.clone()).await.unwrap_err().code(), Some("repair-too-large"));
    assert_eq!(repairs.stored_bytes(), 5);
    table.assert_nothing_left().await;
}

#[tokio::test]
async fn a_failure_leaves_no_file() {
    let table = Table::new(200).await;
    table.store.delete(&table.files[170].source.location).await.unwrap();
    let refusal = table.repairs(u64::MAX, 0).patch(table.files.clone()).await.unwrap_err();
    assert_eq!(refusal.code(), Some("file-missing"));
    assert!(table.requests().1 > 0);
    table.assert_nothing_left().await;
}

#[tokio::test]
async fn a_dry_run_knows_the_size_of_a_footer_repair_and_writes_nothing() {
    let mut table = Table::new(3).await;
    let constant = Content::Constant { of_type: LeafType::Int, value: Some(Literal::Int(1)) };
    table.files[0].repair = repair_of(vec![constant, Content::Kept { source: 0 }]);
    let sizes = |files: Vec<RepairedFile>| files.into_iter().map(|file| file.written).collect::<Vec<_>>();
    let dry = Repairs::new(&table.output, u64::MAX, 0, &table.progress, true);
    let copies = sizes(dry.copy(table.files.clone()).await.unwrap());
    let patches = sizes(dry.patch(table.files.clone()).await.unwrap());
    assert_eq!(table.requests(), (6, 0));

    // A limit that the repairs just meet is enough.
    let total = copies.iter().chain(&patches).map(|written| written.stored_bytes).sum();
    let repairs = table.repairs(total, 0);
    assert_eq!(sizes(repairs.copy(table.files.clone()).await.unwrap()), copies);
    assert_eq!(sizes(repairs.patch(table.files.clone()).await.unwrap()), patches);
}

#[tokio::test]
async fn footers_come_in_order_from_local_disk_and_from_a_store() {
    let folder = tempfile::tempdir().unwrap();
    let root = Location::from_local_path(folder.path()).unwrap();
    let in_memory = Store::new(root.clone(), Arc::new(Recorder::default()));
    for store in [Store::local(&root).unwrap(), in_memory] {
        let mut files = Vec::new();
        for rows in 1..=40 {
            let location = root.join(&format!("{rows}.parquet")).unwrap();
            store.put(&location, parquet_file(rows)).await.unwrap();
            files.push((rows, location, 77));
        }
        let progress = Progress::default();
        let read_all = || footers::read_all(&store, files.clone(), &progress, |key, _, footer| (key, footer));
        let read: Vec<_> = read_all().try_collect().await.unwrap();
        for (rows, (key, footer)) in (1..).zip(&read) {
            assert_eq!(
                (*key, footer.rows, footer.size),
                (rows, rows as u64, parquet_file(rows).len() as u64)
            );
        }
        assert_eq!(progress.report().to_string(), "40 of 40 footers read");

        let refusal = async || {
            let read = read_all().try_collect::<Vec<_>>().await;
            read.unwrap_err().code().map(str::to_owned)
        };
        store.put(&files[20].1, "no Parquet file".into()).await.unwrap();
        assert_eq!(refusal().await.unwrap(), "damaged-data-file");
        store.delete(&files[20].1).await.unwrap();
        assert_eq!(refusal().await.unwrap(), "file-missing");
    }
}
