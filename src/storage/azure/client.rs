//! `object_store`'s Azure client, less the parts of the Blob API that only Azure itself can be relied on for.

use std::fmt;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{Method, StatusCode};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use percent_encoding::utf8_percent_encode;

use super::{Azure, ONELAKE};
use crate::storage::store::carried;
use crate::storage::transport::{PATH_ESCAPES, rejection};

const CONCURRENT_DELETES: usize = 16;

impl Azure {
    async fn delete_blob(&self, path: &Path) -> crate::error::Result<()> {
        let blob = format!("{}/{}", self.container, utf8_percent_encode(path.as_ref(), PATH_ESCAPES));
        let answer = self.transport.send(self.request(Method::DELETE, &blob, String::new()).await?).await?;
        if answer.status().is_success() || answer.status() == StatusCode::NOT_FOUND {
            return Ok(());
        }
        let error = rejection(&self.host, &answer).context(format_args!("Cannot delete {path}"));
        Err(error.with_kind(crate::error::ErrorKind::Unavailable).with_code("storage-failed"))
    }
}

#[async_trait]
impl ObjectStore for Azure {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.client.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.client.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.client.get_opts(path, options).await
    }

    /// One request a blob: a batch is a request on the container, which a folder's SAS doesn't cover.
    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = std::sync::Arc::new(self.clone());
        let delete = move |path: Path| {
            let this = this.clone();
            async move { this.delete_blob(&path).await.map(|()| path).map_err(carried) }
        };
        paths.map_ok(delete).try_buffered(CONCURRENT_DELETES).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.client.list(prefix)
    }

    /// A service that mistakes `startFrom` would hide a table's newest commits, so others aren't sent it.
    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let listing = match self.account != ONELAKE && self.settings.endpoint.is_none() {
            true => self.client.list_with_offset(prefix, offset),
            false => self.client.list(prefix),
        };
        let offset = offset.clone();
        listing.try_filter(move |file| std::future::ready(file.location > offset)).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.client.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.client.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Azure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.container, self.host)
    }
}

/// The inner client would print its keys.
impl fmt::Debug for Azure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
