//! Gives each row a key whose bytes sort as the row should: by the table's sort order, or in Z-order.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField as ArrowSortField};
use itertools::Itertools;
use sandur_core::error::{Error, Result, ensure};
use sandur_iceberg::partition::Transform;
use sandur_iceberg::schema::Schema;
use sandur_iceberg::sort::{NullOrder, SortDirection};
use sandur_iceberg::types::{Field, PrimitiveType};
use sandur_table::rows::WriteOptions;

use super::options::MAX_CLUSTERING_COLUMNS;
use super::sort::Keys;
use super::spill::start_of;
use super::table::{CLUSTER_BY, VersionInfo};

const SAMPLED_ROWS: usize = 8192;
/// Values that share a prefix of this length have the same rank.
const SAMPLED_BYTES: usize = 256;

#[derive(Clone)]
pub(super) struct Order {
    terms: Vec<Term>,
    is_clustering: bool,
}

#[derive(Clone)]
struct Term {
    id: i32,
    /// The top-level column that it lies in.
    column_id: i32,
    of_type: PrimitiveType,
    transform: Transform,
    options: SortOptions,
}

impl Term {
    /// `None` unless the field is a plain value outside lists and maps.
    fn new(schema: &Schema, id: i32, transform: Transform, options: SortOptions) -> Option<Self> {
        let path = schema.path_to(id)?;
        let (field, parents) = path.split_last()?;
        let of_type = field.field_type.as_primitive()?.clone();
        let is_sortable = parents.iter().all(|parent| parent.field_type.as_struct().is_some())
            && of_type != PrimitiveType::Unknown
            && !matches!(transform, Transform::Unknown(_))
            && transform.accepts(&of_type);
        is_sortable.then_some(Self { id, column_id: path.first()?.id, of_type, transform, options })
    }
}

impl Order {
    /// Clustering takes the place of the sort order. `None` if the table has neither.
    pub fn of(info: &VersionInfo, cluster_by: &[String]) -> Result<Option<Self>> {
        let schema = Schema::new(0, info.write.fields.clone());
        if !cluster_by.is_empty() {
            return Self::clustering(&schema, cluster_by).map(Some);
        }
        let terms = info.sort_order.iter().map(|field| {
            let options = SortOptions {
                descending: field.direction == SortDirection::Desc,
                nulls_first: field.null_order == NullOrder::NullsFirst,
            };
            Term::new(&schema, field.source_id, field.transform.clone(), options).ok_or_else(|| {
                let name = schema.name_of(field.source_id).unwrap_or_else(|| field.source_id.to_string());
                let message = format!(
                    "The table is sorted by {} of column {name}, which Sandur can't compute. Change the sort \
                     order, or compact the table with Spark",
                    field.transform
                );
                Error::refused("unsupported-sort-order", message)
            })
        });
        let terms: Vec<_> = terms.collect::<Result<_>>()?;
        Ok((!terms.is_empty()).then_some(Self { terms, is_clustering: false }))
    }

    fn clustering(schema: &Schema, names: &[String]) -> Result<Self> {
        ensure!(
            names.len() <= MAX_CLUSTERING_COLUMNS,
            "{CLUSTER_BY} may name at most {MAX_CLUSTERING_COLUMNS} columns"
        );
        let terms = names.iter().map(|name| {
            let field = schema.field_by_name(name, true).or_else(|| schema.field_by_name(name, false));
            field.and_then(|field| Term::new(schema, field.id, Transform::Identity, SortOptions::default())).ok_or_else(
                || {
                    let message = format!(
                        "Cannot cluster by `{name}`: it must be a column of plain values, outside lists and maps, \
                         and no Delta partition column. Give other columns in `cluster-by`"
                    );
                    Error::refused("invalid-clustering-column", message)
                },
            )
        });
        let terms: Vec<_> = terms.collect::<Result<_>>()?;
        ensure!(terms.iter().map(|term| term.id).all_unique(), "`cluster-by` names a column twice");
        Ok(Self { terms, is_clustering: true })
    }

    pub fn is_clustering(&self) -> bool {
        self.is_clustering
    }

    /// `None` if the keys need no sample. The Z-order of one column is its plain order.
    pub fn sampling(&self, write: &WriteOptions) -> Option<Samples> {
        if !self.is_clustering || self.terms.len() < 2 {
            return None;
        }
        let mut narrowed = write.clone();
        narrowed.fields.retain(|field| self.terms.iter().any(|term| term.column_id == field.id));
        let values = vec![Vec::new(); self.terms.len()];
        Some(Samples { terms: self.terms.clone(), write: narrowed, values, seen: 0 })
    }

    /// For batches of the fields of `write`. `samples` is what [`Self::sampling`] gave, once it has seen the rows.
    pub fn keys(&self, write: WriteOptions, samples: Option<Samples>) -> Keys {
        let terms = self.terms.clone();
        let Some(Samples { values, .. }) = samples else {
            return Arc::new(move |batch| {
                encode(&terms, &write, batch)?.try_into_binary().map_err(Error::internal)
            });
        };
        let rankings: Vec<_> = values.into_iter().map(Ranking::new).collect();
        let stride = terms.len();
        let spread_bytes: Vec<_> = (0..=u8::MAX).map(|byte| spread(byte, stride)).collect();
        Arc::new(move |batch| {
            let mut keys = vec![0_u64; batch.num_rows()];
            for (position, (term, ranking)) in terms.iter().zip(&rankings).enumerate() {
                let rows = encode(std::slice::from_ref(term), &write, batch)?;
                for (key, row) in keys.iter_mut().zip(&rows) {
                    let [high, low] = ranking.rank(cut(row.data())).to_be_bytes().map(usize::from);
                    *key |= (spread_bytes[high] | (spread_bytes[low] >> (8 * stride))) >> position;
                }
            }
            Ok(BinaryArray::from_iter_values(keys.into_iter().map(u64::to_be_bytes)))
        })
    }
}

/// An even sample of each clustering column. Z-order goes by ranks in it, so that neither a column's type nor
/// its range or skew decides how much it counts.
pub(super) struct Samples {
    terms: Vec<Term>,
    /// With only the columns that the terms need.
    write: WriteOptions,
    values: Vec<Vec<Vec<u8>>>,
    seen: usize,
}

impl Samples {
    pub fn fields(&self) -> &[Field] {
        &self.write.fields
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let slot = |nth: usize| if nth < SAMPLED_ROWS { nth } else { rand::random_range(0..=nth) };
        let slots = (0..batch.num_rows()).map(|row| (row, slot(self.seen + row)));
        let taken: Vec<_> = slots.filter(|&(_, slot)| slot < SAMPLED_ROWS).collect();
        self.seen += batch.num_rows();
        for (term, values) in self.terms.iter().zip(&mut self.values) {
            let rows = encode(std::slice::from_ref(term), &self.write, batch)?;
            values.resize(self.seen.min(SAMPLED_ROWS), Vec::new());
            for &(row, slot) in &taken {
                values[slot] = cut(rows.row(row).data()).to_vec();
            }
        }
        Ok(())
    }
}

fn encode(terms: &[Term], write: &WriteOptions, batch: &RecordBatch) -> Result<Rows> {
    let columns = terms.iter().map(|term| write.sort_column(batch, term.id, &term.of_type, &term.transform));
    let columns: Vec<ArrayRef> = columns.collect::<Result<_>>()?;
    let fields = terms
        .iter()
        .zip(&columns)
        .map(|(term, column)| ArrowSortField::new_with_options(column.data_type().clone(), term.options));
    RowConverter::new(fields.collect()).and_then(|it| it.convert_columns(&columns)).map_err(Error::internal)
}

fn cut(encoded: &[u8]) -> &[u8] {
    &encoded[..encoded.len().min(SAMPLED_BYTES)]
}

/// One column's sample, in order.
struct Ranking {
    values: Vec<Vec<u8>>,
    /// The start of each value, which decides most comparisons without a look at the value.
    starts: Vec<u128>,
}

impl Ranking {
    fn new(mut values: Vec<Vec<u8>>) -> Self {
        values.sort_unstable();
        let starts = values.iter().map(|value| u128::from_be_bytes(start_of(value))).collect();
        Self { values, starts }
    }

    /// The share of the sample that lies below the value, with half of what equals it, in 65,536ths.
    fn rank(&self, value: &[u8]) -> u16 {
        let start = u128::from_be_bytes(start_of(value));
        let mut below = self.starts.partition_point(|other| *other < start);
        let mut equal = 0;
        if self.starts.get(below) == Some(&start) {
            let alike = self.starts[below..].partition_point(|other| *other == start);
            let rivals = &self.values[below..below + alike];
            let lower = rivals.partition_point(|other| other.as_slice() < value);
            equal = rivals[lower..].partition_point(|other| other == value);
            below += lower;
        }
        (((2 * below + equal) << 15) / self.values.len().max(1)).try_into().unwrap_or(u16::MAX)
    }
}

/// The byte's bits, from the top of a key down, `stride` apart.
fn spread(byte: u8, stride: usize) -> u64 {
    (0..8).fold(0, |key, bit| key | u64::from(byte >> (7 - bit) & 1) << (63 - bit * stride))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_rank_counts_what_is_below_and_half_of_what_is_equal() {
        let mut random = StdRng::seed_from_u64(0);
        // Many share their first 16 bytes, or differ only in trailing zeros.
        let mut value = || -> Vec<u8> {
            let mut bytes = vec![0; random.random_range(0..20)];
            bytes.extend([random.random_range(0..3_u8), random.random_range(0..2_u8)]);
            bytes
        };
        let sample: Vec<_> = (0..256).map(|_| value()).collect();
        let ranking = Ranking::new(sample.clone());
        for _ in 0..500 {
            let wanted = value();
            let below = sample.iter().filter(|other| **other < wanted).count();
            let equal = sample.iter().filter(|other| **other == wanted).count();
            assert_eq!(usize::from(ranking.rank(&wanted)), ((2 * below + equal) * 128).min(65_535));
        }
    }
}
