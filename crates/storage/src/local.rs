//! Local disk as an object store that can't be led out of its folder by a symbolic link.

use std::fmt;
use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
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
use sandur_core::error::Error;

use crate::Location;
use crate::error::to_store_error;

const CONCURRENT_STATS: usize = 8;

/// The folder itself may be a link, since an administrator chose it. Nothing below it may be one.
#[derive(Clone, Debug)]
pub struct LocalFolder {
    folder: PathBuf,
    disk: LocalFileSystem,
}

impl LocalFolder {
    pub fn new(folder: &Location) -> sandur_core::error::Result<Self> {
        let path =
            folder.local_path().ok_or_else(|| Error::invalid(format!("{folder} is not on local disk")))?;
        Ok(Self { folder: path.to_owned(), disk: LocalFileSystem::new().with_fsync(true) })
    }

    pub fn path(&self) -> &std::path::Path {
        &self.folder
    }

    fn refuse_links(&self, path: &Path) -> Result<()> {
        refuse_links_below(&self.folder, &std::path::Path::new("/").join(path.as_ref()))
            .map_err(to_store_error)
    }

    /// The folders and files directly in `folder`. `object_store`'s own listing follows links: it would
    /// walk the whole disk for a link to `/`, and fail on a loop.
    async fn entries(&self, folder: Path, after: Option<Path>) -> Result<(Vec<Path>, Vec<Path>)> {
        let this = self.clone();
        let read = move || {
            this.refuse_links(&folder)?;
            let mut folders = Vec::new();
            let mut files = Vec::new();
            let entries = match std::fs::read_dir(std::path::Path::new("/").join(folder.as_ref())) {
                Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => {
                    return Ok((folders, files));
                }
                entries => entries.map_err(unlistable)?,
            };
            let first_name = after.as_ref().filter(|after| after.parent().as_ref() == Some(&folder));
            let first_name = first_name.and_then(Path::filename).map(std::ffi::OsStr::new);
            for entry in entries {
                let entry = entry.map_err(unlistable)?;
                // Most of a long log is passed over here, before any path is built.
                let is_early = first_name.is_some_and(|first| entry.file_name().as_os_str() < first);
                if is_early && entry.file_type().is_ok_and(|kind| kind.is_file()) {
                    continue;
                }
                let Some(Ok(path)) = entry.path().to_str().map(Path::parse) else { continue };
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push(path),
                    // A file that is still being written has a name that `path_to_filesystem` refuses.
                    Ok(kind) if kind.is_file() && after.as_ref().is_none_or(|after| path > *after) => {
                        files.extend(this.disk.path_to_filesystem(&path).is_ok().then_some(path));
                    }
                    Err(error) if error.kind() != NotFound => return Err(unlistable(error)),
                    _ => {}
                }
            }
            Ok((folders, files))
        };
        tokio::task::spawn_blocking(read).await?
    }

    /// Leaves out the files that have gone.
    fn described(&self, files: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<ObjectMeta>> {
        let disk = self.disk.clone();
        let describe = move |path: Path| {
            let disk = disk.clone();
            async move {
                match disk.head(&path).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(None),
                    found => found.map(Some),
                }
            }
        };
        let described = files.map_ok(describe).try_buffered(CONCURRENT_STATS);
        described.try_filter_map(|file| std::future::ready(Ok(file))).boxed()
    }

    /// Each folder by name. A file is looked at only when its turn comes, so a caller can stop early.
    fn walk(&self, prefix: Option<&Path>, after: Option<Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        // `pending` holds paths, the next one last, each with whether it is a folder.
        let step = move |mut pending: Vec<(Path, bool)>| {
            let this = this.clone();
            let after = after.clone();
            async move {
                while let Some((path, is_folder)) = pending.pop() {
                    if !is_folder {
                        return Result::<_>::Ok(Some((path, pending)));
                    }
                    let (folders, files) = this.entries(path, after.clone()).await?;
                    let start = pending.len();
                    pending.extend(folders.into_iter().map(|folder| (folder, true)));
                    pending.extend(files.into_iter().map(|file| (file, false)));
                    pending[start..].sort_unstable_by(|a, b| b.cmp(a));
                }
                Ok(None)
            }
        };
        self.described(stream::try_unfold(vec![(prefix.cloned().unwrap_or_default(), true)], step).boxed())
    }
}

/// Refuses a `path` that has a symbolic link anywhere below `folder`.
pub fn refuse_links_below(
    folder: &std::path::Path,
    path: &std::path::Path,
) -> sandur_core::error::Result<()> {
    let mut below = path.ancestors().take_while(|step| step.starts_with(folder) && *step != folder);
    match below.find(|step| step.is_symlink()) {
        None => Ok(()),
        Some(link) => {
            let message = format!("{} is a symbolic link, which is never followed", link.display());
            Err(Error::refused("symbolic-link", message))
        }
    }
}

fn unlistable(error: std::io::Error) -> object_store::Error {
    object_store::Error::Generic { store: "local", source: Box::new(error) }
}

/// Why no file can have the path that `error` is about: a name in it is too long, or is that of a file.
fn impossible_path(error: &object_store::Error) -> Option<&std::io::Error> {
    let first: &(dyn std::error::Error + 'static) = error;
    std::iter::successors(Some(first), |&cause| cause.source())
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .find(|cause| matches!(cause.kind(), NotADirectory | InvalidFilename))
}

fn absent_if_impossible(path: &Path, error: object_store::Error) -> object_store::Error {
    match impossible_path(&error) {
        Some(_) => object_store::Error::NotFound { path: path.to_string(), source: Box::new(error) },
        None => error,
    }
}

fn refused_if_impossible(path: &Path, error: object_store::Error) -> object_store::Error {
    match impossible_path(&error) {
        Some(cause) => to_store_error(
            Error::invalid(format!("Cannot write /{path}: {cause}")).with_code("storage-failed"),
        ),
        None => error,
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
        self.disk.put_opts(path, payload, options).await.map_err(|error| refused_if_impossible(path, error))
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.refuse_links(path)?;
        self.disk.put_multipart_opts(path, options).await.map_err(|error| refused_if_impossible(path, error))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.refuse_links(path)?;
        self.disk.get_opts(path, options).await.map_err(|error| absent_if_impossible(path, error))
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Path| {
            let this = this.clone();
            async move {
                this.refuse_links(&path)?;
                this.disk.delete(&path).await.map_err(|error| absent_if_impossible(&path, error))?;
                Ok(path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.walk(prefix, None)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.walk(prefix, Some(offset.clone()))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (common_prefixes, files) = self.entries(prefix.cloned().unwrap_or_default(), None).await?;
        let objects = self.described(stream::iter(files).map(Ok).boxed()).try_collect().await?;
        Ok(ListResult { common_prefixes, objects, extensions: Default::default() })
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.refuse_links(from)?;
        self.refuse_links(to)?;
        self.disk.copy_opts(from, to, options).await
    }
}
