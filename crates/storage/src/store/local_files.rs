//! Opens many files on local disk, without walking the whole path of each.

use std::fs::File;

use super::{Area, Store};
use crate::Location;

/// Keeps the last file's folder open, since the next file mostly lies there too.
pub struct LocalFiles<'a> {
    store: &'a Store,
    area: Option<(&'a Area, File)>,
    /// With its path inside the area.
    folder: Option<(String, File)>,
}

impl Store {
    /// Whether this store reaches `location` on local disk, where [`Self::local_files`] works.
    pub fn is_on_disk(&self, location: &Location) -> bool {
        self.area(location).is_ok_and(|area| area.disk.is_some())
    }

    pub fn local_files(&self) -> LocalFiles<'_> {
        LocalFiles { store: self, area: None, folder: None }
    }
}

impl LocalFiles<'_> {
    /// Opens a file for reading, with the checks of any other read. It blocks. After `None`, a read through the
    /// store gives the file or says what is wrong.
    pub fn open(&mut self, location: &Location) -> Option<File> {
        let area = self.store.area(location).ok()?;
        let relative = location.relative_to(&area.folder)?;
        let (path, name) = relative.rsplit_once('/').unwrap_or(("", relative));
        // `object_store` gives such names to files that are still being written, and refuses to read them.
        if name.ends_with(|last: char| last.is_ascii_digit()) && name.contains('#') {
            return None;
        }
        if self.area.as_ref().is_none_or(|(open, _)| !std::ptr::eq(*open, area)) {
            self.folder = None;
            self.area = Some((area, open_area(area)?));
        }
        if self.folder.as_ref().is_none_or(|(open, _)| open != path) {
            let top = self.area.as_ref()?.1.try_clone().ok()?;
            self.folder = Some((path.to_owned(), descend(top, path)?));
        }
        open_in(&self.folder.as_ref()?.1, name, false)
    }
}

fn open_area(area: &Area) -> Option<File> {
    let root = area.disk.as_ref()?.path();
    let path = area.folder.local_path()?.strip_prefix(root).ok()?.to_str()?;
    descend(File::open(root).ok()?, path)
}

/// `path` is part of a [`Location`], so it has no `..`.
fn descend(top: File, path: &str) -> Option<File> {
    path.split_terminator('/').try_fold(top, |folder, name| open_in(&folder, name, true))
}

/// Fails if `name` is a symbolic link.
#[cfg(unix)]
fn open_in(folder: &File, name: &str, is_folder: bool) -> Option<File> {
    use rustix::fs::{Mode, OFlags, openat};
    let mut flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    flags.set(OFlags::DIRECTORY, is_folder);
    openat(folder, name, flags, Mode::empty()).ok().map(File::from)
}

#[cfg(not(unix))]
fn open_in(_folder: &File, _name: &str, _is_folder: bool) -> Option<File> {
    None
}
