//! A whole Parquet file, whose leaves are scanned, and then repaired so that their pages are decoded. Its
//! chunks are also made ready to be passed through.

use std::sync::Arc;

use bytes::Bytes;
use object_store::memory::InMemory;
use sandur_core::error::Result;
use sandur_parquet::pages::{PortableChunk, range_of};
use sandur_parquet::repair::{
    Column, Content, Conversion, LeafType, Literal, NestedKind, Prepared, Repair, RepairForm, SourceFile,
};
use sandur_parquet::{FileField, FileType, Footer, read_metadata};
use sandur_storage::{Location, Store};

/// A few bytes can hold billions of rows, and the work rightly grows with them.
const MAX_ROWS: u64 = 100_000;
const TYPES: [LeafType; 5] = [
    LeafType::Decimal { precision: 38, scale: 10 },
    LeafType::LocalTimestamp,
    LeafType::Long,
    LeafType::Double,
    LeafType::Binary,
];

pub(crate) fn run(input: &[u8]) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(repair(Bytes::copy_from_slice(input)))
}

async fn repair(input: Bytes) -> Result<()> {
    let folder = Location::parse("s3://lake/t")?;
    let store = Store::new(folder.clone(), Arc::new(InMemory::new()));
    let source =
        SourceFile { store: store.clone(), location: folder.join("source")?, size: input.len() as u64 };
    store.put(&source.location, input.clone()).await?;
    let mut footer = Footer::read(&store, &source.location, source.size).await?;
    if footer.rows > MAX_ROWS {
        return Ok(());
    }
    pass_chunks(&source, &input).await?;
    let leaves: Vec<usize> = (0..footer.leaves.len()).collect();
    footer.scan_ranges(&store, &source.location, &leaves).await?;

    let repair = Repair { columns: columns(&footer.fields, true), time_zone: None, ignores_calendar: false };
    let copy = folder.join("copy")?;
    let prepared = Prepared::new(&source, Arc::new(repair), RepairForm::Copy).await?;
    let written = prepared.write(&store, &copy, &|_| Ok(())).await?;
    assert_eq!(Footer::read(&store, &copy, written.size).await.unwrap().rows, footer.rows);
    Ok(())
}

async fn pass_chunks(source: &SourceFile, input: &Bytes) -> Result<()> {
    let (metadata, _) =
        read_metadata(&source.store, &source.location, Some(source.size), "damaged-data-file", Ok).await?;
    for group in metadata.row_groups() {
        for chunk in group.columns() {
            let range = range_of(chunk);
            let Some(stored) = input.get(range.start as usize..range.end as usize) else { continue };
            let rows = group.num_rows().unsigned_abs() as usize;
            if let Ok(Some(passed)) =
                PortableChunk::of(&input.slice_ref(stored), rows, chunk.column_descr_ptr())
            {
                let bytes: usize = passed.pieces.iter().map(Bytes::len).sum();
                assert_eq!(bytes as u64, passed.description.bytes_written);
            }
        }
    }
    Ok(())
}

/// Each struct gains a constant.
fn columns(fields: &[FileField], is_struct: bool) -> Vec<Column> {
    let column =
        |(source, field)| Column { name: format!("c{source}"), id: None, content: content(source, field) };
    let mut columns: Vec<Column> = fields.iter().enumerate().map(column).collect();
    if is_struct {
        let content = Content::Constant { of_type: LeafType::Int, value: Some(Literal::Int(7)) };
        columns.push(Column { name: "added".to_owned(), id: None, content });
    }
    columns
}

fn content(source: usize, field: &FileField) -> Content {
    let kind = match field.kind {
        FileType::Struct => NestedKind::Struct,
        FileType::List => NestedKind::List,
        FileType::Map => NestedKind::Map,
        _ => {
            let to = TYPES.into_iter().find(|to| to.conversion_from(field) == Some(Conversion::Values));
            return to.map_or(Content::Kept { source }, |to| Content::Leaf { source, to });
        }
    };
    Content::Nested {
        source: Some(source),
        kind,
        parts: columns(&field.children, kind == NestedKind::Struct),
    }
}
