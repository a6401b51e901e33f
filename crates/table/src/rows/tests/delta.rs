use arrow::array::{BinaryArray, Date32Array, ListArray, StructArray, TimestampMillisecondArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field as ArrowField};
use chrono_tz::Tz;
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use super::*;
use crate::delta::{DeltaReader, DeltaSchema};

/// Reads one file of Spark 2.4, in a table whose columns have the names of `fields`.
async fn read(
    stored: Vec<(&str, ArrayRef)>,
    declared: &[Json],
    fields: &[Field],
    zone: Option<Tz>,
) -> Result<Vec<String>> {
    let stored = RecordBatch::try_from_iter(stored).unwrap();
    let mark = KeyValue::new("org.apache.spark.version".to_owned(), "2.4.8".to_owned());
    let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![mark]));
    let mut writer = ArrowWriter::try_new(Vec::new(), stored.schema(), Some(properties.build())).unwrap();
    writer.write(&stored).unwrap();
    let Table { store, folder, .. } = Table::new(2, id_and_name(), &[]);
    store.put(&folder.join("f").unwrap(), writer.into_inner().unwrap().into()).await.unwrap();

    let metadata = json!({"schemaString": json!({"type": "struct", "fields": declared}).to_string()});
    let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 2});
    let schema = DeltaSchema::of(
        &serde_json::from_value(metadata).unwrap(),
        &serde_json::from_value(protocol).unwrap(),
    )?;
    let reader = DeltaReader::new(store, folder, &schema.with_writer_zone(zone), fields)?;
    let add = serde_json::from_value(json!({"path": "f", "size": 1})).unwrap();
    Ok(lines(&collect(fields, reader.rows(&add, fields).await?.batches()).await?))
}

fn declared(name: &str, of_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": of_type.into(), "nullable": true, "metadata": {}})
}

#[tokio::test]
async fn the_legacy_calendar_is_shifted_at_any_depth_and_before_a_widening() {
    let times = TimestampMillisecondArray::from(vec![Some(-30_604_600_000_000), None]).with_timezone("UTC");
    let element = Arc::new(ArrowField::new("element", arrow::array::Array::data_type(&times).clone(), true));
    let stored: Vec<(&str, ArrayRef)> = vec![
        ("day", Arc::new(Date32Array::from(vec![-719_164]))),
        ("times", Arc::new(ListArray::new(element, OffsetBuffer::from_lengths([2]), Arc::new(times), None))),
    ];
    let list = json!({"type": "array", "elementType": "timestamp", "containsNull": true});
    let declared = [declared("day", "timestamp_ntz"), declared("times", list)];
    let times = Type::list(3, column(3, "", "timestamptz").field_type, false);
    let fields = [column(1, "day", "timestamp"), Field::optional(2, "times", times)];

    let found = read(stored.clone(), &declared, &fields, Some(Tz::Europe__Paris)).await.unwrap();
    assert_eq!(found, ["0001-01-01T00:00:00 [1000-03-01T03:03:59Z, null]"]);
    assert_eq!(read(stored.clone(), &declared, &fields[..1], None).await.unwrap(), ["0001-01-01T00:00:00"]);
    let error = read(stored, &declared, &fields, None).await.unwrap_err();
    assert!(error.code() == Some("hybrid-calendar") && error.message().contains("times.element"), "{error}");
}

#[tokio::test]
async fn void_variant_and_geometry_are_read_as_format_version_2_shows_them() {
    let bytes = |byte: u8| -> ArrayRef { Arc::new(BinaryArray::from_vec(vec![&[byte]])) };
    let part = |name: &str, byte| (Arc::new(ArrowField::new(name, DataType::Binary, false)), bytes(byte));
    let variant = StructArray::from(vec![part("value", 2), part("metadata", 1)]);
    let stored: Vec<(&str, ArrayRef)> = vec![("v", Arc::new(variant)), ("g", bytes(3))];
    let declared = [declared("n", "void"), declared("v", "variant"), declared("g", "geometry(OGC:CRS84)")];
    let parts = Type::struct_of(vec![column(4, "metadata", "binary"), column(5, "value", "binary")]);
    let fields = [column(1, "n", "string"), Field::optional(2, "v", parts), column(3, "g", "binary")];
    assert_eq!(read(stored, &declared, &fields, None).await.unwrap(), ["null {metadata: 01, value: 02} 03"]);
}
