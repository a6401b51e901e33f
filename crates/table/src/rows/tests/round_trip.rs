//! Random rows of every type come back as they went in, under metrics that are true of them.

use arrow::array::{BinaryArray, new_null_array};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sandur_iceberg::types::PrimitiveType;
use sandur_iceberg::value::Value;

use super::*;
use crate::rows::canonical::{column_by_id, struct_array, variant_fields};

const PRIMITIVES: &str = "boolean int long float double decimal(1,0) decimal(9,2) decimal(18,4) decimal(19,0) \
    decimal(38,10) date time timestamp timestamptz string uuid fixed[20] binary timestamp_ns timestamptz_ns";

pub(super) fn every_type(version: u8) -> Vec<Field> {
    let columns = PRIMITIVES.split(' ').zip(1..).map(|(of_type, id)| column(id, &format!("c {id}"), of_type));
    let mut fields: Vec<_> = columns
        .filter(|field| field.field_type.as_primitive().unwrap().min_format_version() <= version)
        .collect();
    let pair = |id| {
        Type::struct_of(vec![Field::required(id, "a", PrimitiveType::Int), column(id + 1, "b", "double")])
    };
    fields.extend([
        Field::optional(30, "struct", pair(31)),
        Field::optional(33, "list", Type::list(34, Type::list(35, pair(36), false), true)),
        Field::required(38, "map", Type::map(39, PrimitiveType::String.into(), 40, pair(41), false)),
    ]);
    fields
}

fn random_value(of_type: &PrimitiveType, random: &mut StdRng) -> Value {
    use PrimitiveType as T;
    let float =
        *[f64::NAN, -f64::NAN, f64::INFINITY, -0.0, 0.0, -1.5, random.random()].choose(random).unwrap();
    let length = *[0, 3, 17, 70].choose(random).unwrap();
    let mut bytes = |length: u32| {
        Value::Bytes((0..length).map(|_| *[0, 127, 255, 255].choose(random).unwrap()).collect())
    };
    match *of_type {
        T::Uuid => bytes(16),
        T::Fixed(length) => bytes(length),
        T::Binary => bytes(length),
        T::Boolean => Value::Boolean(random.random()),
        T::Int => Value::Int(random.random()),
        T::Date => Value::Int(random.random_range(-500..500)),
        T::Float => Value::Float(float as f32),
        T::Double => Value::Double(float),
        T::Decimal { precision, .. } => Value::Decimal(random.random::<i128>() % 10_i128.pow(precision)),
        T::Time => Value::Long(random.random_range(0..86_400_000_000)),
        T::Long => Value::Long(random.random()),
        T::String => {
            Value::String((0..length).map(|_| *['a', 'é', '😀', char::MAX].choose(random).unwrap()).collect())
        }
        _ => Value::Long(random.random::<i64>() >> 18),
    }
}

fn random_json(field: &Field, random: &mut StdRng) -> Json {
    let count = random.random_range(0..3);
    match &field.field_type {
        _ if !field.required && random.random_ratio(1, 4) => Json::Null,
        Type::Primitive(primitive) => random_value(primitive, random).to_json(primitive).unwrap(),
        Type::Struct(nested) => {
            nested.fields.iter().map(|child| (child.id.to_string(), random_json(child, random))).collect()
        }
        Type::List(list) => (0..count).map(|_| random_json(&list.element, random)).collect(),
        Type::Map(map) => {
            let [keys, values]: [Json; 2] =
                [&map.key, &map.value].map(|part| (0..count).map(|_| random_json(part, random)).collect());
            json!({"keys": keys, "values": values})
        }
    }
}

pub(super) fn random_batch(fields: &[Field], rows: usize, random: &mut StdRng) -> RecordBatch {
    batch(
        fields,
        (0..rows).map(|_| fields.iter().map(|field| random_json(field, random)).collect::<Json>()).collect(),
    )
}

pub(super) fn assert_metrics_hold(table: &TableMetadata, file: &DataFile, rows: &RecordBatch) {
    let (schema, metrics) = (table.current_schema().unwrap(), &file.metrics);
    assert_eq!(file.record_count, rows.num_rows() as i64);
    for field in schema.all_fields() {
        let (id, column) = (field.id, column_by_id(&schema.fields, rows.columns(), field.id));
        let (Some(of_type), Some(column)) = (field.field_type.as_primitive(), column) else {
            assert_eq!((metrics.null_value_counts.get(id), metrics.lower_bounds.get(id)), (None, None));
            continue;
        };
        let all: Vec<_> = (0..rows.num_rows()).map(|row| value_at(&column, row)).collect();
        for (partition, value) in table.default_spec().unwrap().fields.iter().zip(&file.partition) {
            let apply =
                |source: &Option<Value>| partition.transform.apply(of_type, source.as_ref()?).unwrap();
            assert!(partition.source_id != id || all.iter().all(|source| apply(source) == *value));
        }
        let (nans, values): (Vec<_>, Vec<_>) = all.iter().flatten().partition(|value| value.is_nan());
        let is_float = matches!(of_type, PrimitiveType::Float | PrimitiveType::Double);
        assert_eq!(metrics.value_counts.get(id), Some(file.record_count));
        assert_eq!(metrics.null_value_counts.get(id), Some(column.null_count() as i64), "{of_type}");
        assert_eq!(metrics.nan_value_counts.get(id), is_float.then_some(nans.len() as i64));
        let [lower, upper] = [&metrics.lower_bounds, &metrics.upper_bounds]
            .map(|bounds| Some(Value::from_bytes(of_type, bounds.get(id)?).unwrap()));
        let (least, greatest) = (values.iter().copied().min(), values.iter().copied().max());
        if matches!(least, Some(Value::String(_) | Value::Bytes(_))) {
            assert!(lower.is_some() || *of_type == PrimitiveType::Uuid);
            assert!(lower.as_ref() <= least && upper.as_ref().is_none_or(|upper| Some(upper) >= greatest));
        } else {
            assert_eq!((lower.as_ref(), upper.as_ref()), (least, greatest), "{of_type}");
        }
    }
}

#[tokio::test]
async fn random_rows_of_every_type_return_unchanged_under_true_metrics() {
    let specs: [&[(i32, &str)]; 4] = [
        &[],
        &[(1, "identity"), (31, "bucket[2]")],
        &[(11, "year"), (15, "truncate[1]")],
        &[(5, "identity"), (2, "void")],
    ];
    for seed in 0..12 {
        let (mut random, version) = (StdRng::seed_from_u64(seed), 1 + (seed % 3) as u8);
        let fields = every_type(version);
        let mut table = Table::new(version, fields.clone(), specs[seed as usize % 4]);
        let memory_bytes = *[60_000, 1 << 20].choose(&mut random).unwrap();
        let mut writer =
            RowWriter::new(table.store.clone(), WriteOptions { memory_bytes, ..table.options() }).unwrap();
        let batches: Vec<_> = (0..3).map(|_| random_batch(&fields, 10, &mut random)).collect();
        for rows in &batches {
            writer.write(rows.clone()).await.unwrap();
        }
        let files = writer.finish().await.unwrap();
        table.add(files.clone()).await;
        assert_eq!(
            table.lines().await,
            lines(&concat_batches(&arrow_schema(&fields), &batches).unwrap()),
            "seed {seed}"
        );
        for task in table.tasks().await {
            let file = table.reader().open_task(&task, &fields).await.unwrap();
            let rows = collect(&fields, file.batches()).await.unwrap();
            assert_metrics_hold(
                &table.metadata,
                files.iter().find(|file| file.path == task.data.file().path).unwrap(),
                &rows,
            );
        }
    }
}

#[tokio::test]
async fn variants_geometries_and_unknowns_return_unchanged() {
    let types = ["variant", "geometry", "geography(OGC:CRS84, karney)", "unknown"];
    let fields: Vec<_> =
        types.iter().zip(1..).map(|(of_type, id)| column(id, &format!("c{id}"), of_type)).collect();
    let bytes: ArrayRef = Arc::new(BinaryArray::from_vec(vec![b"\x01\0\0", b""]));
    let variants = struct_array(
        variant_fields(),
        vec![bytes.clone(), bytes.clone()],
        Some(&vec![true, false].into()),
        2,
    )
    .unwrap();
    let nulls = new_null_array(&arrow_type(&fields[3].field_type), 2);
    let rows =
        RecordBatch::try_new(arrow_schema(&fields), vec![variants, bytes.clone(), bytes, nulls]).unwrap();
    let mut table = Table::new(3, fields.clone(), &[]);
    table.add(table.write(table.options(), rows.clone()).await).await;
    assert_eq!(table.read(&fields).await.unwrap(), rows);
}
