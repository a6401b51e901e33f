//! Reads a column chunk a page at a time. The `parquet` crate allocates whatever a page's header claims, so
//! each header is measured first.

mod decoder;
mod frame;
mod header;
mod portable;
mod reader;
mod sizes;
mod strings;

pub(crate) use self::decoder::{Batch, Values};
pub use self::header::PageHeader;
pub use self::portable::PortableChunk;
pub(crate) use self::reader::read_batches;
pub use self::sizes::{ChunkSizes, longest_value, range_of};
pub use self::strings::shared_bytes;
