//! Writes a file as a stream, in constant memory.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use object_store::path::Path;
use object_store::{
    Attributes, MultipartUpload, ObjectStore, PutPayload, PutResult, UploadPart, WriteMultipart,
};
use sandur_core::cpu;
use sandur_core::error::Result;

use crate::error::write_failed;
use crate::{Location, Store};

const PART_BYTES: usize = 8 << 20;
const CONCURRENT_PARTS: usize = 4;

/// A file that appears whole on [`Self::finish`], or not at all. One that fits in a part takes one request.
pub struct Upload {
    client: Arc<dyn ObjectStore>,
    path: Path,
    location: Location,
    attributes: Attributes,
    /// The content, until it outgrows one part.
    start: Vec<u8>,
    parts: Option<WriteMultipart>,
    /// What was written since the last flush.
    unflushed_bytes: usize,
}

impl Upload {
    /// The most that one upload holds in memory.
    pub const MAX_MEMORY: u64 = (PART_BYTES * (CONCURRENT_PARTS + 1)) as u64;

    /// Such as a content type. Local disk takes none.
    pub fn with_attributes(self, attributes: Attributes) -> Self {
        Self { attributes, ..self }
    }

    /// The memory that it holds after [`Self::flush`].
    pub fn held_bytes(&self) -> usize {
        if self.parts.is_some() { PART_BYTES } else { self.start.capacity() }
    }

    /// About the memory that [`Self::flush`] would free.
    pub fn in_flight_bytes(&self) -> usize {
        if self.parts.is_some() { self.unflushed_bytes.min(PART_BYTES * CONCURRENT_PARTS) } else { 0 }
    }

    /// Copies `content`, so that a slice doesn't keep a larger buffer alive.
    pub async fn write(&mut self, content: &[u8]) -> Result<()> {
        self.unflushed_bytes = self.unflushed_bytes.saturating_add(content.len());
        let parts = match &mut self.parts {
            Some(parts) => parts,
            None if self.start.len() + content.len() <= PART_BYTES => {
                self.start.extend_from_slice(content);
                return Ok(());
            }
            none => {
                let started =
                    self.client.put_multipart_opts(&self.path, self.attributes.clone().into()).await;
                let started = started.map_err(write_failed(&self.location))?;
                let started = Box::new(AbortOnDrop(Some(started)));
                let parts = none.insert(WriteMultipart::new_with_chunk_size(started, PART_BYTES));
                parts.put(std::mem::take(&mut self.start).into());
                parts
            }
        };
        for piece in content.chunks(PART_BYTES) {
            parts.wait_for_capacity(CONCURRENT_PARTS).await.map_err(write_failed(&self.location))?;
            parts.write(piece);
        }
        Ok(())
    }

    /// Waits until the full parts are stored.
    pub async fn flush(&mut self) -> Result<()> {
        let Some(parts) = &mut self.parts else { return Ok(()) };
        self.unflushed_bytes = 0;
        parts.wait_for_capacity(0).await.map_err(write_failed(&self.location))
    }

    pub async fn finish(self) -> Result<()> {
        let finished = match self.parts {
            Some(parts) => parts.finish().await,
            None => self.client.put_opts(&self.path, self.start.into(), self.attributes.into()).await,
        };
        finished.map(drop).map_err(write_failed(&self.location))
    }

    /// Removes the parts before it returns. Dropping does the same in the background.
    pub async fn abort(self) {
        let Some(parts) = self.parts else { return };
        if let Err(error) = parts.abort().await {
            tracing::warn!(location = %self.location, %error, "The parts of an upload were left behind");
        }
    }
}

impl Store {
    /// Starts a file that will replace one that is there. No I/O.
    pub fn upload(&self, location: &Location) -> Result<Upload> {
        let (client, path) = self.writing_client(location)?;
        Ok(Upload {
            client,
            path,
            location: location.clone(),
            attributes: Attributes::new(),
            start: Vec::new(),
            parts: None,
            unflushed_bytes: 0,
        })
    }

    /// Writes a file whole or not at all, and gives its size.
    pub async fn put_stream(
        &self,
        location: &Location,
        mut content: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<u64> {
        let mut upload = self.upload(location)?;
        let mut size = 0;
        let written: Result<()> = async {
            while let Some(piece) = content.try_next().await? {
                size += piece.len() as u64;
                upload.write(&piece).await?;
            }
            Ok(())
        }
        .await;
        if let Err(error) = written {
            upload.abort().await;
            return Err(error);
        }
        upload.finish().await?;
        Ok(size)
    }
}

/// S3 and Google keep, and charge for, the parts of an upload that is neither completed nor aborted.
#[derive(Debug)]
struct AbortOnDrop(Option<Box<dyn MultipartUpload>>);

fn ended() -> object_store::Error {
    object_store::Error::Generic { store: "storage", source: "the upload has ended".into() }
}

#[async_trait]
impl MultipartUpload for AbortOnDrop {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        match &mut self.0 {
            // Signing a part takes milliseconds, which count against a job's share of the cores.
            Some(upload) => cpu::in_activity(upload.put_part(data)),
            None => Box::pin(async { Err(ended()) }),
        }
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        let completed = self.0.as_mut().ok_or_else(ended)?.complete().await?;
        self.0 = None;
        Ok(completed)
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        self.0.take().ok_or_else(ended)?.abort().await
    }
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        let Some(mut upload) = self.0.take() else { return };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

    use super::*;

    /// Reports each abort.
    #[derive(Debug)]
    struct Watched(UnboundedSender<()>);

    #[async_trait]
    impl MultipartUpload for Watched {
        fn put_part(&mut self, _: PutPayload) -> UploadPart {
            Box::pin(async { Ok(()) })
        }

        async fn complete(&mut self) -> object_store::Result<PutResult> {
            Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
        }

        async fn abort(&mut self) -> object_store::Result<()> {
            self.0.send(()).unwrap();
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_dropped_upload_is_aborted_unless_it_is_complete() {
        for is_complete in [false, true] {
            let (sender, mut aborts) = unbounded_channel();
            let mut upload = AbortOnDrop(Some(Box::new(Watched(sender))));
            if is_complete {
                upload.complete().await.unwrap();
            }
            drop(upload);
            assert_eq!(aborts.recv().await.is_none(), is_complete);
        }
    }
}
