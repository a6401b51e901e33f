//! Copying a file gives what writing its rows gives, whether or not its pages are passed through.

use arrow::array::Int64Array;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::{KeyValue, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use rand::SeedableRng;
use rand::rngs::StdRng;
use sandur_iceberg::manifest::Metrics;
use sandur_iceberg::types::PrimitiveType;

use super::round_trip::{assert_metrics_hold, every_type, random_batch};
use super::*;
use crate::delta::{DeltaReader, DeltaSchema};

const ROWS: usize = 60;
/// Our encoder makes one page of so few rows, so a chunk that has this many was passed through.
const PAGES: usize = 3;

fn source_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_write_batch_size(ROWS / PAGES)
        .set_data_page_row_count_limit(ROWS / PAGES)
        .set_write_page_header_statistics(true)
}

/// A page's values stay uncompressed unless they shrink to less than `ratio` of the page.
fn second_version(ratio: f64) -> WriterPropertiesBuilder {
    source_properties()
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_encoding(Encoding::PLAIN)
        .set_data_page_v2_compression_ratio_threshold(ratio)
}

fn footer_of(file: &Bytes) -> ParquetMetaData {
    ParquetMetaDataReader::new()
        .with_page_index_policy(PageIndexPolicy::Optional)
        .parse_and_finish(file)
        .unwrap()
}

fn simple_fields() -> Vec<Field> {
    vec![column(1, "id", "int"), column(2, "day", "date"), column(3, "text", "string")]
}

/// The ids count up from `first`, and the texts make up most of the bytes.
fn simple_rows(first: usize) -> RecordBatch {
    let text = |id: usize| sandur_core::secret::sha256_hex(&id.to_le_bytes());
    batch(&simple_fields(), (first..first + ROWS).map(|id| json!([id, "1000-01-01", text(id)])).collect())
}

/// Each page's bounds and counts.
fn pages_in(index: &ColumnIndexMetaData) -> Vec<String> {
    let describe = |page: usize| {
        let bounds = match index {
            ColumnIndexMetaData::INT32(it) => format!("{:?}", (it.min_value(page), it.max_value(page))),
            ColumnIndexMetaData::INT64(it) => format!("{:?}", (it.min_value(page), it.max_value(page))),
            ColumnIndexMetaData::FLOAT(it) => format!("{:?}", (it.min_value(page), it.max_value(page))),
            ColumnIndexMetaData::DOUBLE(it) => format!("{:?}", (it.min_value(page), it.max_value(page))),
            ColumnIndexMetaData::BYTE_ARRAY(it) => format!("{:?}", it.min_value(page)),
            _ => panic!("Such a column isn't passed through"),
        };
        format!("{bounds} {:?} {:?}", index.null_count(page), index.nan_count(page))
    };
    (0..index.num_pages() as usize).map(describe).collect()
}

impl Table {
    async fn content_of(&self, file: &DataFile) -> Bytes {
        self.store.get(&Location::parse(&file.path).unwrap(), u64::MAX).await.unwrap()
    }

    async fn append_foreign(&mut self, rows: &RecordBatch, properties: WriterPropertiesBuilder) -> DataFile {
        let fields = self.options().fields;
        self.append_foreign_of(fields, rows, properties).await
    }

    /// Appends a file of one row group, with the Parquet schema that we would give `fields`.
    async fn append_foreign_of(
        &mut self,
        fields: Vec<Field>,
        rows: &RecordBatch,
        properties: WriterPropertiesBuilder,
    ) -> DataFile {
        let ours = self.write(WriteOptions { fields, ..self.options() }, rows.clone()).await.remove(0);
        let schema = footer_of(&self.content_of(&ours).await).file_metadata().schema_descr().clone();
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_parquet_schema(schema);
        let options = options.with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
        writer.write(rows).unwrap();
        let content = Bytes::from(writer.into_inner().unwrap());
        let file = DataFile { file_size_in_bytes: content.len() as i64, metrics: Metrics::default(), ..ours };
        self.store.put(&Location::parse(&file.path).unwrap(), content).await.unwrap();
        self.add(vec![file.clone()]).await;
        file
    }

    /// With so little memory that the row group of `file` counts as large.
    async fn options_to_copy(&self, file: &DataFile) -> WriteOptions {
        let stored = footer_of(&self.content_of(file).await).row_group(0).compressed_size() as usize;
        WriteOptions { memory_bytes: 6 * stored, ..self.options() }
    }

    async fn files_in_order(&self, fields: &[Field]) -> Vec<FileRows> {
        let mut tasks = self.tasks().await;
        tasks.sort_by_key(|task| task.data.sequence_number());
        let mut files = Vec::new();
        for task in &tasks {
            files.push(self.reader().open_task(task, fields).await.unwrap());
        }
        files
    }

    async fn copy(&self, sources: Vec<FileRows>, options: WriteOptions) -> Result<Vec<DataFile>> {
        let mut writer = RowWriter::new(self.store.clone(), options).unwrap();
        let mut counted = 0;
        for source in sources {
            let count = |more: u64| {
                counted += more as i64;
                Ok(())
            };
            if let Err(error) = writer.copy(source, count).await {
                writer.abort().await;
                return Err(error);
            }
        }
        let files = writer.finish().await?;
        assert_eq!(files.iter().map(|file| file.record_count).sum::<i64>(), counted);
        Ok(files)
    }

    /// The rows of `files`, in their order.
    async fn rows_of(&self, files: &[DataFile], fields: &[Field]) -> RecordBatch {
        let mut other = Self { store: self.store.clone(), ..Self::new(3, fields.to_vec(), &[]) };
        for file in files {
            other.add(vec![DataFile { partition: Vec::new(), ..file.clone() }]).await;
        }
        rows_in(other.files_in_order(fields).await, fields).await
    }

    /// The ids of the leaves that were passed through, in each row group.
    async fn passed_ids(&self, files: &[DataFile]) -> Vec<Vec<i32>> {
        let mut groups = Vec::new();
        for file in files {
            let footer = footer_of(&self.content_of(file).await);
            for (number, group) in footer.row_groups().iter().enumerate() {
                let index = footer.page_index_for_row_group(number);
                let chunks = group.columns().iter().enumerate();
                let passed = chunks.filter(|(leaf, _)| index.page_locations(*leaf).unwrap().len() == PAGES);
                groups.push(
                    passed.map(|(_, chunk)| chunk.column_descr().self_type().get_basic_info().id()).collect(),
                );
            }
        }
        groups
    }

    /// Copies the table, checks the rows, and gives [`Self::passed_ids`].
    async fn checked_copy(&self, options: WriteOptions) -> Vec<Vec<i32>> {
        let fields = options.fields.clone();
        let sources = self.files_in_order(&fields).await;
        let expected = rows_in(sources.clone(), &fields).await;
        let files = self.copy(sources, options).await.unwrap();
        assert_eq!(lines(&self.rows_of(&files, &fields).await), lines(&expected));
        self.passed_ids(&files).await
    }
}

async fn rows_in(files: Vec<FileRows>, fields: &[Field]) -> RecordBatch {
    let mut batches = Vec::new();
    for file in files {
        batches.push(collect(fields, file.batches()).await.unwrap());
    }
    concat_batches(&arrow_schema(fields), &batches).unwrap()
}

/// A table of one file of [`simple_rows`].
async fn simple_table(version: u8, properties: WriterPropertiesBuilder) -> (Table, DataFile, WriteOptions) {
    let mut table = Table::new(version, simple_fields(), &[]);
    let file = table.append_foreign(&simple_rows(0), properties).await;
    let options = table.options_to_copy(&file).await;
    (table, file, options)
}

#[tokio::test]
async fn passed_columns_of_every_type_have_the_rows_and_statistics_of_encoded_ones() {
    for seed in 0..6_u64 {
        let mut random = StdRng::seed_from_u64(seed);
        let fields = every_type(3);
        let mut table = Table::new(3, fields.clone(), &[]);
        let rows = random_batch(&fields, ROWS, &mut random);
        let properties = match seed {
            0 => source_properties(),
            1 => source_properties().set_dictionary_enabled(false),
            2 => second_version(100.0),
            3 => second_version(100.0).set_dictionary_enabled(false),
            4 => second_version(0.001).set_dictionary_enabled(false),
            _ => source_properties().set_statistics_enabled(EnabledStatistics::None),
        };
        let source = table.append_foreign(&rows, properties).await;

        let options = table.options_to_copy(&source).await;
        let copied = table.copy(table.files_in_order(&fields).await, options).await.unwrap();
        let passed = [2, 3, 4, 5, 6, 7, 8, 11, 12, 13, 14, 15, 18, 19, 20];
        assert_eq!(table.passed_ids(&copied).await, [passed], "seed {seed}");
        assert_eq!(lines(&table.rows_of(&copied, &fields).await), lines(&rows), "seed {seed}");

        let plain = table.write(table.options(), rows.clone()).await;
        let without_sizes =
            |file: &DataFile| Metrics { column_sizes: Default::default(), ..file.metrics.clone() };
        assert_eq!(without_sizes(&copied[0]), without_sizes(&plain[0]), "seed {seed}");
        assert_metrics_hold(&table.metadata, &copied[0], &rows);
        let log = crate::delta::StatsWriter::of_fields(&fields, &Default::default());
        assert_eq!(log.write(&copied[0], ROWS as u64, false), log.write(&plain[0], ROWS as u64, false));

        if seed < 5 {
            let ours = footer_of(&table.content_of(&copied[0]).await).page_index_for_row_group(0);
            let theirs = footer_of(&table.content_of(&source).await).page_index_for_row_group(0);
            for leaf in passed.map(|id| id as usize - 1) {
                let expected = pages_in(theirs.column_index(leaf).unwrap());
                assert_eq!(pages_in(ours.column_index(leaf).unwrap()), expected, "seed {seed}, leaf {leaf}");
            }
        }
    }
}

#[tokio::test]
async fn pages_of_only_nan_or_only_null_have_true_statistics() {
    let fields = [simple_fields(), vec![column(4, "nan", "double"), column(5, "gap", "long")]].concat();
    let mut table = Table::new(2, fields.clone(), &[]);
    let mut columns = simple_rows(0).columns().to_vec();
    let numbers = (0..ROWS).map(|row| if row < ROWS / PAGES { f64::NAN } else { row as f64 });
    columns.push(Arc::new(arrow::array::Float64Array::from_iter_values(numbers)));
    columns
        .push(Arc::new(Int64Array::from_iter((0..ROWS).map(|row| (row >= ROWS / PAGES).then_some(7_i64)))));
    let rows = RecordBatch::try_new(arrow_schema(&fields), columns).unwrap();
    let source = table.append_foreign(&rows, source_properties()).await;
    let options = table.options_to_copy(&source).await;
    let copied = table.copy(table.files_in_order(&fields).await, options).await.unwrap();
    assert_eq!(table.passed_ids(&copied).await, [[1, 2, 3, 4, 5]]);
    assert_metrics_hold(&table.metadata, &copied[0], &rows);
    let index = footer_of(&table.content_of(&copied[0]).await).page_index_for_row_group(0);
    assert!(index.column_index(3).is_none());
    let gap = index.column_index(4).unwrap();
    assert!(gap.is_null_page(0) && !gap.is_null_page(1));
}

#[tokio::test]
async fn pages_in_other_forms_are_encoded_anew() {
    let of_id = || parquet::schema::types::ColumnPath::from("id");
    let plain = || source_properties().set_dictionary_enabled(false);
    let tiny_pages = source_properties().set_write_batch_size(1).set_data_page_row_count_limit(1);
    let cases: [(WriterPropertiesBuilder, &[i32]); 6] = [
        (source_properties(), &[1, 2, 3]),
        (source_properties().set_column_compression(of_id(), Compression::SNAPPY), &[2, 3]),
        (source_properties().set_compression(Compression::UNCOMPRESSED), &[]),
        (plain().set_column_encoding(of_id(), Encoding::DELTA_BINARY_PACKED), &[2, 3]),
        (second_version(1.0), &[1, 2, 3]),
        (tiny_pages, &[]),
    ];
    for (case, (properties, passed)) in cases.into_iter().enumerate() {
        let (table, _, options) = simple_table(2, properties).await;
        assert_eq!(table.checked_copy(options.clone()).await, [passed], "case {case}");
        // Tiny pages that were passed would be more than `PAGES`.
        let files = table.copy(table.files_in_order(&simple_fields()).await, options).await.unwrap();
        let index = footer_of(&table.content_of(&files[0]).await).page_index_for_row_group(0);
        assert!(index.page_locations(2).unwrap().len() <= PAGES, "case {case}");
    }
}

#[tokio::test]
async fn large_pages_of_version_2_are_passed_with_or_without_levels_and_compression() {
    let fields = vec![column(1, "optional", "string"), Field::required(2, "required", PrimitiveType::String)];
    let text = |id: usize| sandur_core::secret::sha256_hex(&id.to_le_bytes()).repeat(200);
    let rows = batch(&fields, (0..ROWS).map(|id| json!([(id > 0).then(|| text(id)), text(id)])).collect());
    for ratio in [0.0001, 1.0] {
        let mut table = Table::new(2, fields.clone(), &[]);
        let source = table.append_foreign(&rows, second_version(ratio).set_dictionary_enabled(false)).await;
        assert_eq!(table.checked_copy(table.options_to_copy(&source).await).await, [[1, 2]], "{ratio}");
    }
}

#[tokio::test]
async fn only_columns_that_keep_their_values_are_passed() {
    let (table, _, options) = simple_table(3, source_properties()).await;
    let [id, day, text] = <[Field; 3]>::try_from(simple_fields()).unwrap();
    let cases: [(Vec<Field>, &[i32]); 5] = [
        (vec![column(3, "renamed", "string"), id.clone()], &[3, 1]),
        (vec![column(1, "id", "long"), column(2, "day", "timestamp"), text.clone()], &[3]),
        (vec![Field::required(1, "id", PrimitiveType::Int), text.clone()], &[3]),
        (vec![column(4, "added", "int"), day, text], &[2, 3]),
        (vec![id, column(3, "text", "binary")], &[1]),
    ];
    for (fields, passed) in cases {
        assert_eq!(table.checked_copy(WriteOptions { fields, ..options.clone() }).await, [passed]);
    }
}

#[tokio::test]
async fn stored_row_ids_are_encoded_anew_since_their_nulls_inherit() {
    let fields = [simple_fields(), lineage_fields()[..1].to_vec()].concat();
    let mut table = Table::new(3, simple_fields(), &[]);
    let mut columns = simple_rows(0).columns().to_vec();
    columns.push(Arc::new(Int64Array::from_iter((0..ROWS).map(|row| (row == 1).then_some(99_i64)))));
    let rows = RecordBatch::try_new(arrow_schema(&fields), columns).unwrap();
    let file = table.append_foreign_of(fields.clone(), &rows, source_properties()).await;
    let options = WriteOptions { fields: fields.clone(), ..table.options_to_copy(&file).await };
    let copied = table.copy(table.files_in_order(&fields).await, options).await.unwrap();
    assert_eq!(table.passed_ids(&copied).await, [[1, 2, 3]]);
    assert_eq!(copied[0].metrics.null_value_counts.get(fields[3].id), Some(0));
}

#[tokio::test]
async fn dates_in_the_legacy_calendar_are_encoded_anew() {
    let mark = KeyValue::new("org.apache.spark.version".to_owned(), "2.4.8".to_owned());
    let (table, file, options) =
        simple_table(2, source_properties().set_key_value_metadata(Some(vec![mark]))).await;
    let declared = [("id", "integer"), ("day", "date"), ("text", "string")]
        .map(|(name, of_type)| json!({"name": name, "type": of_type, "nullable": true, "metadata": {}}));
    let metadata = json!({"schemaString": json!({"type": "struct", "fields": declared}).to_string()});
    let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 2});
    let schema = DeltaSchema::of(
        &serde_json::from_value(metadata).unwrap(),
        &serde_json::from_value(protocol).unwrap(),
    );
    let fields = simple_fields();
    let reader =
        DeltaReader::new(table.store.clone(), table.folder.clone(), &schema.unwrap(), &fields).unwrap();
    let path = file.path.strip_prefix("s3://bucket/t/").unwrap();
    let add = serde_json::from_value(json!({"path": path, "size": file.file_size_in_bytes})).unwrap();
    let source = reader.rows(&add, &fields).await.unwrap();
    let shifted = rows_in(vec![source.clone()], &fields).await;
    assert_ne!(shifted, simple_rows(0));
    let copied = table.copy(vec![source], options).await.unwrap();
    assert_eq!(table.passed_ids(&copied).await, [[1, 3]]);
    assert_eq!(table.rows_of(&copied, &fields).await, shifted);
}

#[tokio::test]
async fn row_groups_that_are_small_or_large_or_have_deletes_or_several_partitions_are_encoded_anew() {
    let (mut table, file, options) = simple_table(2, source_properties()).await;
    let by_parity = Table::new(2, simple_fields(), &[(1, "bucket[2]")]).options().spec;
    let by_day = Table::new(2, simple_fields(), &[(2, "month")]).options().spec;
    assert_eq!(table.checked_copy(WriteOptions { spec: by_day, ..options.clone() }).await, [[1, 2, 3]]);
    for other in [
        table.options(),
        WriteOptions { target_file_bytes: options.memory_bytes / 3, ..options.clone() },
        WriteOptions { memory_bytes: 100, ..options.clone() },
        WriteOptions { spec: by_parity, ..options.clone() },
    ] {
        assert!(table.checked_copy(other).await.iter().all(Vec::is_empty));
    }
    table.delete_positions(&file, &[7]).await;
    assert!(table.checked_copy(options).await.iter().all(Vec::is_empty));
}

#[tokio::test]
async fn rows_keep_their_order_around_passed_row_groups_and_small_files_share_one() {
    let mut table = Table::new(2, simple_fields(), &[]);
    let mut expected = Vec::new();
    let mut large = None;
    for (number, rows) in [2, 2, 2, ROWS, 2, 2, ROWS, ROWS, ROWS, ROWS, ROWS].into_iter().enumerate() {
        let rows = simple_rows(number * ROWS).slice(0, rows);
        large = Some(table.append_foreign(&rows, source_properties()).await);
        expected.push(rows);
    }
    let options = table.options_to_copy(&large.unwrap()).await;
    let fields = simple_fields();
    let copied = table.copy(table.files_in_order(&fields).await, options).await.unwrap();
    let passed: Vec<_> = table.passed_ids(&copied).await.iter().map(Vec::len).collect();
    assert_eq!(passed, [0, 3, 0, 3, 3, 3, 3, 3]);
    assert_eq!(
        table.rows_of(&copied, &fields).await,
        concat_batches(&arrow_schema(&fields), &expected).unwrap()
    );
}

#[tokio::test]
async fn a_damaged_page_fails_the_copy_and_leaves_no_file() {
    let (table, file, options) = simple_table(2, source_properties().set_dictionary_enabled(false)).await;
    let mut content = table.content_of(&file).await.to_vec();
    let index = footer_of(&Bytes::from(content.clone())).page_index_for_row_group(0);
    let page = &index.page_locations(2).unwrap()[1];
    let end = (page.offset + i64::from(page.compressed_page_size)) as usize;
    // Its header and the start of its zstd frame stay, so only decoding can tell.
    content[end - 200..end].fill(0);
    table.store.put(&Location::parse(&file.path).unwrap(), content.into()).await.unwrap();
    let error = table.copy(table.files_in_order(&simple_fields()).await, options).await.unwrap_err();
    assert_eq!(error.code(), Some("damaged-data-file"), "{error}");
    assert_eq!(table.count_files("data").await, 1);
}
