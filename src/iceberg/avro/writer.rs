//! Writes a deflated Avro container file.
//!
//! `apache-avro` encodes the records, but not the file around them: its writer prints the schema again
//! from its own model, which loses `adjust-to-utc` and so turns a `timestamptz` into a `timestamp`.

use std::io::Write;

use apache_avro::Schema;
use apache_avro::schema::NamesRef;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::DeflateEncoder;
use serde::Serialize;

use super::{CODEC_KEY, MAGIC, SCHEMA_KEY, SYNC_BYTES};
use crate::error::{Error, Result};

const BLOCK_BYTES: usize = 256 << 10;

pub struct ContainerWriter {
    schema: Schema,
    /// Empty, since our schemas refer to no type by name.
    names: NamesRef<'static>,
    sync: [u8; SYNC_BYTES],
    file: Vec<u8>,
    block: Vec<u8>,
    records: usize,
}

impl ContainerWriter {
    pub fn new(schema: &serde_json::Value, header: &[(&str, String)]) -> Result<Self> {
        let sync: [u8; SYNC_BYTES] = rand::random();
        let own = [(SCHEMA_KEY, schema.to_string()), (CODEC_KEY, "deflate".to_owned())];
        let mut file = MAGIC.to_vec();
        put_count(&mut file, own.len() + header.len());
        for (key, value) in own.iter().chain(header) {
            put_bytes(&mut file, key.as_bytes());
            put_bytes(&mut file, value.as_bytes());
        }
        put_count(&mut file, 0);
        file.extend(sync);
        let schema = Schema::parse_str(&own[0].1).map_err(Error::internal)?;
        Ok(Self { schema, names: NamesRef::new(), sync, file, block: Vec::new(), records: 0 })
    }

    /// A record that doesn't fit the schema leaves nothing behind.
    pub fn append(&mut self, record: &impl Serialize) -> Result<()> {
        let start = self.block.len();
        if let Err(error) =
            apache_avro::write_avro_datum_ref(&self.schema, &self.names, record, &mut self.block)
        {
            self.block.truncate(start);
            return Err(Error::internal(error));
        }
        self.records += 1;
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    /// The size so far, which lags by one block.
    pub fn size(&self) -> usize {
        self.file.len()
    }

    pub fn finish(mut self) -> Result<Bytes> {
        if self.records > 0 {
            self.end_block()?;
        }
        Ok(self.file.into())
    }

    fn end_block(&mut self) -> Result<()> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        let deflated =
            encoder.write_all(&self.block).and_then(|()| encoder.finish()).map_err(Error::internal)?;
        put_count(&mut self.file, std::mem::take(&mut self.records));
        put_bytes(&mut self.file, &deflated);
        self.file.extend(self.sync);
        self.block.clear();
        Ok(())
    }
}

pub(super) fn put_count(out: &mut Vec<u8>, count: usize) {
    let mut zigzag = (count as u64) << 1;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend_from_slice(bytes);
}
