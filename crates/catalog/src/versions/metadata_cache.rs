//! The cached metadata files of tables and views, by pointer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use sandur_core::error::Result;
use sandur_state::Pointer;
use sandur_storage::cache::{Cache, CacheSection};

use crate::documents::{Document, cached_document};

const SUPERSEDED_KEPT: usize = 16;

pub(super) struct MetadataCache {
    documents: CacheSection<Pointer, Document>,
    /// Oldest first.
    superseded: Mutex<VecDeque<Pointer>>,
}

impl MetadataCache {
    pub fn new(cache: &Cache) -> Self {
        Self { documents: cache.section(), superseded: Mutex::default() }
    }

    pub fn section(&self) -> CacheSection<Pointer, Document> {
        self.documents.clone()
    }

    /// A miss is left for [`Self::get_or_read`] to count.
    pub async fn get(&self, key: &Pointer) -> Option<Arc<Document>> {
        let document = self.documents.get(key).await?;
        sandur_core::metrics::metadata_looked_up(true);
        Some(document)
    }

    pub async fn get_or_read(
        &self,
        key: &Pointer,
        read: impl Future<Output = Result<Arc<Document>>>,
    ) -> Result<Arc<Document>> {
        cached_document(&self.documents, key, read).await
    }

    pub async fn put(&self, key: &Pointer, document: Arc<Document>) {
        let bytes = document.footprint();
        self.documents.insert(key.clone(), document, bytes).await;
    }

    /// Drops a document once a few more have been superseded, so that commits don't push out other tables.
    pub async fn supersede(&self, key: &Pointer) {
        let oldest = {
            let mut superseded = self.superseded.lock().unwrap_or_else(PoisonError::into_inner);
            superseded.push_back(key.clone());
            (superseded.len() > SUPERSEDED_KEPT).then(|| superseded.pop_front()).flatten()
        };
        if let Some(oldest) = oldest {
            self.forget(&oldest).await;
        }
    }

    pub async fn forget(&self, key: &Pointer) {
        self.documents.remove(key).await;
    }
}
