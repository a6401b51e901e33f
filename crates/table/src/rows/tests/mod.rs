//! A table to write to and read from, for the tests of the reader, the writer and the snapshot producer.

mod commits;
mod copying;
mod delta;
mod reading;
mod rollbacks;
mod round_trip;
mod writing;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;
use object_store::memory::InMemory;
use sandur_core::clock::now_ms;
use sandur_core::error::Result;
use sandur_iceberg::commit;
use sandur_iceberg::manifest::{
    DataFile, FileContent, ListHeader, ManifestContent, ManifestEntry, ManifestWriter, write_manifest_list,
};
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::partition::{PartitionField, PartitionSpec};
use sandur_iceberg::produce::{Change, Proposal, SnapshotProducer};
use sandur_iceberg::scan::{FileTask, PathResolver, ScanOptions, TableReader};
use sandur_iceberg::schema::Schema;
use sandur_iceberg::types::{Field, Type};
use sandur_storage::{Location, Store};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::*;

struct Table {
    store: Store,
    folder: Location,
    metadata: TableMetadata,
}

fn column(id: i32, name: &str, of_type: &str) -> Field {
    Field::optional(id, name, Type::Primitive(of_type.parse().unwrap()))
}

fn id_and_name() -> Vec<Field> {
    vec![column(1, "id", "int"), column(2, "name", "string")]
}

/// `rows` is an array of arrays of JSON single values.
fn batch(fields: &[Field], rows: Json) -> RecordBatch {
    let columns = fields.iter().enumerate().map(|(index, field)| {
        let values =
            rows.as_array().unwrap().iter().map(|row| array_from_json(&field.field_type, &row[index]));
        let values: Vec<ArrayRef> = values.map(Result::unwrap).collect();
        concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
    });
    RecordBatch::try_new(arrow_schema(fields), columns.collect()).unwrap()
}

/// Each row as text, sorted.
fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" ");
    let mut lines: Vec<_> = (0..batch.num_rows()).map(line).collect();
    lines.sort();
    lines
}

async fn collect(fields: &[Field], batches: Batches) -> Result<RecordBatch> {
    Ok(concat_batches(&arrow_schema(fields), &batches.try_collect::<Vec<_>>().await?).unwrap())
}

impl Table {
    /// `partitions` are source ids and transforms.
    fn new(version: u8, fields: Vec<Field>, partitions: &[(i32, &str)]) -> Self {
        let folder = Location::parse("s3://bucket/t").unwrap();
        let partitions = partitions.iter().zip(1000..).map(|(&(source, transform), id)| {
            PartitionField::new(source, id, format!("p{id}"), transform.parse().unwrap())
        });
        let (schema, spec) = (Schema::new(0, fields), PartitionSpec::new(0, partitions.collect()));
        let metadata = TableMetadata::new(version, Uuid::new_v4(), folder.to_string(), schema, spec, 0);
        Self { store: Store::new(folder.clone(), Arc::new(InMemory::new())), folder, metadata }
    }

    fn set(&mut self, property: &str, value: impl ToString) {
        self.metadata.properties.insert(property.to_owned(), value.to_string());
    }

    fn evolve(&mut self, fields: Vec<Field>) {
        self.metadata.current_schema_id += 1;
        let schema = Schema::new(self.metadata.current_schema_id, fields);
        self.metadata.last_column_id = self.metadata.last_column_id.max(schema.highest_field_id());
        self.metadata.schemas.push(schema);
    }

    fn options(&self) -> WriteOptions {
        WriteOptions::for_table(&self.metadata, &self.folder).unwrap()
    }

    fn reader(&self) -> RowReader {
        let paths = PathResolver::new(self.store.clone());
        RowReader::new(TableReader::new(Arc::new(self.metadata.clone()), paths, Default::default())).unwrap()
    }

    async fn write(&self, options: WriteOptions, rows: RecordBatch) -> Vec<DataFile> {
        let mut writer = RowWriter::new(self.store.clone(), options).unwrap();
        writer.write(rows).await.unwrap();
        writer.finish().await.unwrap()
    }

    async fn write_json(&self, options: WriteOptions, rows: Json) -> Vec<DataFile> {
        let rows = batch(&options.fields, rows);
        self.write(options, rows).await
    }

    fn producer(&self, change: Change, files: Vec<DataFile>) -> SnapshotProducer {
        SnapshotProducer::new(self.store.clone(), &self.metadata, &self.folder, change, files).unwrap()
    }

    fn apply(&mut self, proposal: &Proposal) -> Result<()> {
        let base = Some((&self.metadata, "s3://bucket/t/metadata.json"));
        self.metadata = commit::apply(base, &proposal.requirements, &proposal.updates, now_ms())?.unwrap();
        Ok(())
    }

    async fn commit(&mut self, mut producer: SnapshotProducer) -> Result<()> {
        self.apply(&producer.propose(self.reader().table()).await?)?;
        producer.committed().await;
        Ok(())
    }

    async fn add(&mut self, files: Vec<DataFile>) {
        self.commit(self.producer(Change::Append, files)).await.unwrap();
    }

    async fn append(&mut self, rows: Json) -> Vec<DataFile> {
        let files = self.write_json(self.options(), rows).await;
        self.add(files.clone()).await;
        files
    }

    /// Commits a delete file as an engine would.
    async fn add_deletes(&mut self, file: DataFile) {
        self.add(Vec::new()).await;
        let (table, snapshot) = (&self.metadata, self.metadata.current_snapshot().unwrap());
        let (id, sequence_number) = (snapshot.snapshot_id, snapshot.sequence_number);
        let (schema, spec) = (table.current_schema().unwrap(), table.default_spec().unwrap());
        let mut writer =
            ManifestWriter::new(table.format_version, ManifestContent::Deletes, schema, spec).unwrap();
        writer.add(&ManifestEntry::added(id, file)).unwrap();
        let location = self.folder.join(&format!("deletes-{id}.avro")).unwrap();
        let (bytes, manifest) = writer.finish(location.as_str(), id, sequence_number).unwrap();
        self.store.put(&location, bytes).await.unwrap();
        let mut manifests = self.reader().table().manifests(snapshot).await.unwrap();
        manifests.push(manifest);
        let header = ListHeader {
            format_version: table.format_version,
            snapshot_id: id,
            parent_snapshot_id: snapshot.parent_snapshot_id,
            sequence_number,
            first_row_id: table.next_row_id,
        };
        let list = Location::parse(snapshot.manifest_list.as_ref().unwrap()).unwrap();
        self.store.put(&list, write_manifest_list(&header, &mut manifests).unwrap().bytes).await.unwrap();
    }

    /// By a vector in version 3, and else by a position-delete file.
    async fn delete_positions(&mut self, data: &DataFile, positions: &[u64]) {
        let (location, positions) =
            (self.folder.join(&Uuid::new_v4().to_string()).unwrap(), positions.iter().collect());
        let (bytes, file) = if self.metadata.format_version == 3 {
            let mut writer = sandur_iceberg::puffin::PuffinWriter::default();
            writer.add(&data.path, &positions).unwrap();
            let puffin = writer.finish().unwrap();
            (puffin.bytes.clone(), puffin.delete_files(location.as_str()).next().unwrap())
        } else {
            sandur_iceberg::position_deletes::write_position_deletes(
                location.as_str(),
                &data.path,
                &positions,
            )
            .unwrap()
        };
        self.store.put(&location, bytes).await.unwrap();
        self.add_deletes(DataFile { partition: data.partition.clone(), ..file }).await;
    }

    async fn delete_equal(&mut self, fields: Vec<Field>, ids: &[i32], rows: Json) {
        for file in self.write_json(WriteOptions { fields, ..self.options() }, rows).await {
            self.add_deletes(DataFile {
                content: FileContent::EqualityDeletes,
                equality_ids: ids.to_vec(),
                ..file
            })
            .await;
        }
    }

    async fn tasks(&self) -> Vec<FileTask> {
        let snapshot = self.metadata.current_snapshot().unwrap();
        self.reader()
            .table()
            .plan(snapshot, ScanOptions::default())
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap()
    }

    async fn read(&self, fields: &[Field]) -> Result<RecordBatch> {
        let table = crate::IcebergTable::new(self.reader().table().clone())?;
        let snapshot = crate::Table::snapshot(&table, crate::At::Newest).await?;
        collect(fields, snapshot.rows(fields).await?).await
    }

    async fn lines(&self) -> Vec<String> {
        lines(&self.read(&self.metadata.current_schema().unwrap().fields).await.unwrap())
    }

    async fn count_files(&self, folder: &str) -> usize {
        self.store.list(&self.folder.join(folder).unwrap()).try_collect::<Vec<_>>().await.unwrap().len()
    }
}
