//! Local disk as an object store that can't be led out of its folder by a symbolic link.

use std::fmt;
use std::path::PathBuf;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::Location;
use crate::error::Error;

/// The folder itself may be a link, since an administrator chose it. Nothing below it may be one.
#[derive(Clone, Debug)]
pub struct LocalFolder {
    folder: PathBuf,
    disk: LocalFileSystem,
}

impl LocalFolder {
    pub fn new(folder: &Location) -> crate::error::Result<Self> {
        let path =
            folder.local_path().ok_or_else(|| Error::invalid(format!("{folder} is not on local disk")))?;
        Ok(Self { folder: path.to_owned(), disk: LocalFileSystem::new().with_fsync(true) })
    }

    fn refuse_links(&self, path: &Path) -> Result<()> {
        let full = std::path::Path::new("/").join(path.as_ref());
        let mut below =
            full.ancestors().take_while(|step| step.starts_with(&self.folder) && *step != self.folder);
        match below.find(|step| step.is_symlink()) {
            None => Ok(()),
            Some(link) => {
                let message = format!("{} is a symbolic link, which is never followed", link.display());
                let source = Box::new(Error::refused("symbolic-link", message));
                Err(object_store::Error::Generic { store: "local", source })
            }
        }
    }

    fn without_links(
        &self,
        prefix: Option<&Path>,
        listing: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        if let Some(Err(error)) = prefix.map(|prefix| self.refuse_links(prefix)) {
            return stream::once(async { Err(error) }).boxed();
        }
        let this = self.clone();
        listing.try_filter(move |file| std::future::ready(this.refuse_links(&file.location).is_ok())).boxed()
    }
}

impl fmt::Display for LocalFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.display().fmt(f)
    }
}

#[async_trait]
impl ObjectStore for LocalFolder {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.refuse_links(path)?;
        self.disk.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.refuse_links(path)?;
        self.disk.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.refuse_links(path)?;
        self.disk.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Path| {
            let this = this.clone();
            async move {
                this.refuse_links(&path)?;
                this.disk.delete(&path).await.map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.without_links(prefix, self.disk.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.without_links(prefix, self.disk.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        prefix.map_or(Ok(()), |prefix| self.refuse_links(prefix))?;
        let mut listing = self.disk.list_with_delimiter(prefix).await?;
        listing.common_prefixes.retain(|folder| self.refuse_links(folder).is_ok());
        listing.objects.retain(|file| self.refuse_links(&file.location).is_ok());
        Ok(listing)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.refuse_links(from)?;
        self.refuse_links(to)?;
        self.disk.copy_opts(from, to, options).await
    }
}
