//! Decodes a Parquet footer within limits.
//!
//! The schema is measured first, because the decoder recurses into it and copies a group's name for each
//! column below that group.

use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::schema::types::SchemaDescPtr;

use crate::decoding;
use crate::thrift::Form::{self, Any, Byte, Flag, Number, Struct, Text};
use crate::thrift::{FieldId, Reader};

/// A list or a map takes two levels.
const MAX_LEVELS: usize = 100;
const MAX_ELEMENTS: u64 = 250_000;
/// Limits the paths of all elements together.
const MAX_PATH_BYTES: u64 = 64 << 20;

const NAME: FieldId = (0, 4);
const CHILDREN: FieldId = (0, 5);
const ELEMENT: &[Form] =
    &[Number, Number, Number, Text, Number, Number, Number, Number, Number, Struct(LOGICAL_TYPE)];
const EMPTY: Form = Struct(&[]);
const TIME: Form = Struct(&[Flag, Struct(&[EMPTY; 3])]);
const LOGICAL_TYPE: &[Form] = &[
    EMPTY,
    EMPTY,
    EMPTY,
    EMPTY,
    Struct(&[Number, Number]),
    EMPTY,
    TIME,
    TIME,
    Any,
    Struct(&[Byte, Flag]),
    EMPTY,
    EMPTY,
    EMPTY,
    EMPTY,
    EMPTY,
    Struct(&[Byte]),
    Struct(&[Text]),
    Struct(&[Text, Number]),
    EMPTY,
];

/// Decodes a footer. An error says how the file is damaged.
pub fn parquet_metadata(footer: &[u8]) -> Result<ParquetMetaData, String> {
    check_schema(&mut Reader(footer))?;
    decoding(|| ParquetMetaDataReader::decode_metadata(footer))
}

/// As [`parquet_metadata`], without the statistics of encodings and sizes.
pub(crate) fn brief_metadata(footer: &[u8]) -> Result<ParquetMetaData, String> {
    check_schema(&mut Reader(footer))?;
    let options = ParquetMetaDataOptions::new()
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    decoding(|| ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options)))
}

/// As [`parquet_metadata`], with the statistics of encodings in the form that can be written again.
pub(crate) fn full_metadata(footer: &[u8]) -> Result<ParquetMetaData, String> {
    check_schema(&mut Reader(footer))?;
    let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
    decoding(|| ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options)))
}

/// The footer's bytes up to the end of its schema, and that schema. `None` if it is damaged.
pub(crate) fn leading_schema(footer: &[u8]) -> Option<(&[u8], SchemaDescPtr)> {
    let mut rest = Reader(footer);
    check_schema(&mut rest).ok()?;
    let encoded = &footer[..footer.len() - rest.0.len()];
    Some((encoded, decoding(|| ParquetMetaDataReader::decode_schema(encoded)).ok()?))
}

fn check_schema(footer: &mut Reader<'_>) -> Result<(), String> {
    let malformed = "its schema is malformed";
    let count = start_schema(footer).ok_or(malformed)?;
    if count > MAX_ELEMENTS {
        return Err(format!("its schema has more than {MAX_ELEMENTS} columns and groups"));
    }
    // For each open group, how many children are still to come, and the size of its path.
    let mut open = Vec::<(i64, u64)>::new();
    let mut path_bytes = 0;
    for _ in 0..count {
        let mut name = 0;
        let mut children = 0;
        let mut found = |id: FieldId, number: i64| match id {
            NAME => name = number.unsigned_abs(),
            CHILDREN => children = number,
            _ => {}
        };
        footer.read_struct(ELEMENT, &mut found).ok_or(malformed)?;
        let mut path = name + size_of::<String>() as u64;
        if let Some((to_come, above)) = open.last_mut() {
            *to_come -= 1;
            path += *above;
        }
        path_bytes += path;
        if path_bytes > MAX_PATH_BYTES {
            return Err(format!("the paths of its columns take more than {MAX_PATH_BYTES} bytes"));
        }
        open.push((children, path));
        if open.len() > MAX_LEVELS {
            return Err("its columns nest too deep".to_owned());
        }
        while open.pop_if(|(to_come, _)| *to_come <= 0).is_some() {}
    }
    Ok(())
}

/// Reads past the version, and gives the number of the schema's elements.
fn start_schema(footer: &mut Reader<'_>) -> Option<u64> {
    let (1, 4..=6) = footer.field(0)? else { return None };
    footer.varint()?;
    let (2, 9) = footer.field(1)? else { return None };
    match footer.byte()? >> 4 {
        15 => footer.varint(),
        few => Some(few.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn varint(mut number: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        [bytes, vec![number as u8]].concat()
    }

    fn group(name: &[u8], children: usize) -> Vec<u8> {
        [&[0x35, 2, 0x18][..], &varint(name.len()), name, &[0x15], &varint(children * 2), &[0]].concat()
    }

    /// The footer of a file without rows, whose `groups` are followed by columns.
    fn footer(groups: Vec<Vec<u8>>, columns: usize) -> Vec<u8> {
        let column = [0x15, 2, 0x25, 2, 0x18, 1, b'c', 0];
        let count = varint(groups.len() + columns);
        let end = [0x16, 0, 0x19, 0x0c, 0];
        [&[0x15, 2, 0x19, 0xfc][..], &count, &groups.concat(), &column.repeat(columns), &end].concat()
    }

    #[test]
    fn a_schema_is_measured_before_it_is_decoded() {
        let nested = |levels| parquet_metadata(&footer(vec![group(b"g", 1); levels], 1));
        assert_eq!(nested(MAX_LEVELS - 1).unwrap().file_metadata().schema_descr().num_columns(), 1);
        assert_eq!(nested(100_000).unwrap_err(), "its columns nest too deep");

        let long_name = footer(vec![group(b"root", 1), group(&vec![b'g'; 1 << 20], 100_000)], 100_000);
        assert!(parquet_metadata(&long_name).unwrap_err().contains("the paths of its columns"));
        let wide = footer(vec![group(b"root", 300_000)], 300_000);
        assert!(parquet_metadata(&wide).unwrap_err().contains("more than 250000 columns"));
    }

    #[test]
    fn a_count_that_poses_as_text_is_refused() {
        let posing = vec![0x35, 2, 0x18, 1, b'g', 0x18, 2, 0, 0, 0];
        assert_eq!(parquet_metadata(&footer(vec![posing], 1)).unwrap_err(), "its schema is malformed");
    }
}
