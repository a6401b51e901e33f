//! Our reader of footers against the `parquet` crate's.

use std::sync::Arc;

use parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use parquet::data_type::Int96;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
    SortingColumn,
};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Footer, FooterDecoder};

const COLUMNS: [&str; 16] = [
    "optional boolean NAME;",
    "required int32 NAME = 7;",
    "optional int32 NAME (DATE);",
    "optional int32 NAME (INTEGER(32,false));",
    "optional int64 NAME (INTEGER(64,false));",
    "optional int64 NAME (TIMESTAMP(MILLIS,true));",
    "optional int64 NAME (TIMESTAMP(NANOS,false));",
    "optional int64 NAME (DECIMAL(12,2));",
    "optional int96 NAME;",
    "optional float NAME;",
    "optional double NAME;",
    "optional binary NAME (STRING);",
    "optional fixed_len_byte_array(2) NAME (DECIMAL(4,1));",
    "optional group NAME { required int64 a; optional binary b; }",
    "optional group NAME (LIST) { repeated group list { optional int96 element; } }",
    "repeated double NAME;",
];
const KEYS: [(&str, Option<&str>); 7] = [
    ("org.apache.spark.version", Some("2.4.8")),
    ("org.apache.spark.version", Some("3.5.1")),
    ("org.apache.spark.version", None),
    ("org.apache.spark.legacyINT96", Some("")),
    ("org.apache.spark.timeZone", Some("Europe/Oslo")),
    ("io.delta.kernel.default-parquet-writer", None),
    ("other", Some("é")),
];

fn schema(random: &mut StdRng) -> Arc<SchemaDescriptor> {
    let count = random.random_range(1..5);
    let column = |number| COLUMNS.choose(random).unwrap().replace("NAME", &format!("c{number}"));
    let columns: String = (0..count).map(column).collect();
    Arc::new(SchemaDescriptor::new(Arc::new(
        parse_message_type(&format!("message m {{ {columns} }}")).unwrap(),
    )))
}

/// Bounds may be absent, equal or crossed.
fn among<T: Clone>(random: &mut StdRng, values: &[T]) -> ValueStatistics<T> {
    let mut bound = || values.get(random.random_range(0..=values.len())).cloned();
    let (min, max) = (bound(), bound());
    let nulls = *[None, Some(0), Some(1), Some(3)].choose(random).unwrap();
    ValueStatistics::new(min, max, Some(2), nulls, random.random_bool(0.2))
        .with_backwards_compatible_min_max(random.random())
        .with_min_is_exact(random.random_bool(0.7))
        .with_max_is_exact(random.random_bool(0.7))
}

fn statistics(random: &mut StdRng, physical: PhysicalType) -> Statistics {
    let bytes = [vec![], vec![0, 1], b"mn".to_vec(), vec![0xff, 0xfe]];
    let days = [1, 2_440_588, 5_000_000].map(|day| Int96::from(vec![1000, 0, day]));
    match physical {
        PhysicalType::BOOLEAN => Statistics::Boolean(among(random, &[false, true])),
        PhysicalType::INT32 => Statistics::Int32(among(random, &[i32::MIN, -1, 5, i32::MAX])),
        PhysicalType::INT64 => Statistics::Int64(among(random, &[i64::MIN, -1, 5, i64::MAX])),
        PhysicalType::INT96 => Statistics::Int96(among(random, &days)),
        PhysicalType::FLOAT => Statistics::Float(among(random, &[-0.0, 0.0, 1.5, f32::NAN])),
        PhysicalType::DOUBLE => Statistics::Double(among(random, &[-0.0, 0.0, 1.5, f64::NAN])),
        PhysicalType::BYTE_ARRAY => Statistics::ByteArray(among(random, &bytes.map(Into::into))),
        PhysicalType::FIXED_LEN_BYTE_ARRAY => {
            Statistics::FixedLenByteArray(among(random, &bytes.map(Into::into)))
        }
    }
}

fn chunk(random: &mut StdRng, column: &ColumnDescPtr) -> ColumnChunkMetaData {
    let mut chunk = ColumnChunkMetaData::builder(column.clone())
        .set_num_values(random.random_range(0..4))
        .set_encodings(vec![parquet::basic::Encoding::PLAIN, parquet::basic::Encoding::RLE])
        .set_dictionary_page_offset(random.random::<bool>().then_some(4))
        .set_bloom_filter_offset(random.random::<bool>().then_some(1 << 40))
        .set_unencoded_byte_array_data_bytes(random.random::<bool>().then_some(300));
    if random.random_bool(0.9) {
        chunk = chunk.set_statistics(statistics(random, column.physical_type()));
    }
    chunk.build().unwrap()
}

fn footer(random: &mut StdRng, schema: &Arc<SchemaDescriptor>) -> Vec<u8> {
    let mut groups = Vec::new();
    for _ in 0..random.random_range(0..4) {
        let sorting = vec![SortingColumn { column_idx: 0, descending: random.random(), nulls_first: true }];
        let group = RowGroupMetaData::builder(schema.clone())
            .set_num_rows(random.random_range(0..1000))
            .set_sorting_columns(random.random::<bool>().then_some(sorting))
            .set_column_metadata(schema.columns().iter().map(|column| chunk(random, column)).collect());
        groups.push(group.build().unwrap());
    }
    let mut keys = Vec::new();
    for _ in 0..random.random_range(0..4) {
        let (key, value) = *KEYS.choose(random).unwrap();
        keys.push(KeyValue { key: key.to_owned(), value: value.map(str::to_owned) });
    }
    let created_by =
        *[None, Some("parquet-mr 1.13"), Some("delta-rs 1"), Some("other")].choose(random).unwrap();
    let orders = vec![ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED); schema.num_columns()];
    let file =
        FileMetaData::new(1, 0, created_by.map(str::to_owned), Some(keys), schema.clone(), Some(orders));
    let mut bytes = Vec::new();
    ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(file, groups)).finish().unwrap();
    bytes.truncate(bytes.len() - 8);
    // The footer ends with an order for each leaf, of three bytes each. The writer chooses those itself.
    let last_order = bytes.len() - 4;
    assert_eq!(bytes[last_order + 1..], [0, 0, 0]);
    bytes[last_order] = *[0x1c, 0x2c, 0x3c].choose(random).unwrap();
    bytes
}

/// Whether our reader took the footer. The text tells -0.0 from 0.0.
fn agrees(decoder: &FooterDecoder, footer: &[u8]) -> bool {
    let Some(ours) = decoder.decode_usual(footer, 9) else { return false };
    assert_eq!(
        format!("{:?}", Ok::<_, String>(ours)),
        format!("{:?}", Footer::decode(footer, 9)),
        "{footer:?}"
    );
    true
}

#[test]
fn every_usual_footer_is_read_as_the_parquet_crate_reads_it() {
    let random = &mut StdRng::seed_from_u64(1);
    // More than a decoder keeps.
    let schemas: Vec<_> = (0..40).map(|_| schema(random)).collect();
    let decoder = FooterDecoder::default();
    for _ in 0..1500 {
        let schema = schemas.choose(random).unwrap();
        let footer = footer(random, schema);
        assert!(agrees(&decoder, &footer), "{footer:?}");
    }
}

#[test]
fn a_damaged_footer_is_read_the_same_or_left_to_the_parquet_crate() {
    let random = &mut StdRng::seed_from_u64(2);
    let decoder = FooterDecoder::default();
    let mut taken = 0;
    for _ in 0..150 {
        let schema = schema(random);
        let intact = footer(random, &schema);
        for _ in 0..100 {
            let mut damaged = intact.clone();
            let at = random.random_range(0..damaged.len());
            match random.random_range(0..5) {
                0 => damaged[at] = random.random(),
                1 | 2 => damaged[at] ^= 1_u8 << random.random_range(0..8_u32),
                3 => damaged.insert(at, random.random()),
                _ => damaged.truncate(at),
            }
            taken += usize::from(agrees(&decoder, &damaged));
        }
    }
    assert!((1000..14_000).contains(&taken), "{taken}");
}

#[test]
fn footers_share_their_schema_and_nothing_else() {
    let random = &mut StdRng::seed_from_u64(3);
    let schema = schema(random);
    let decoder = FooterDecoder::default();
    let footers: Vec<_> = (0..20).map(|_| decoder.decode(&footer(random, &schema), 9).unwrap()).collect();
    assert!(footers.iter().all(|footer| Arc::ptr_eq(&footer.fields, &footers[0].fields)));
    assert!(footers.iter().any(|footer| footer.rows != footers[0].rows));
}
