use std::os::unix::fs::symlink;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandur_core::error::{Error, ErrorKind};

use super::*;
use crate::{FileInfo, Store};

async fn names(folder: &Location, listing: BoxStream<'static, Result<FileInfo>>) -> Vec<String> {
    let files: Vec<_> = listing.try_collect().await.unwrap();
    let mut names: Vec<_> =
        files.iter().map(|file| file.location.relative_to(folder).unwrap().to_owned()).collect();
    names.sort();
    names
}

/// What the rest of the program relies on from any store. `root` starts empty.
async fn conforms(store: &Store, root: &Location) {
    let (table, content) = (root.join("t").unwrap(), Bytes::from("0123456789"));
    let file = |name: &str| table.join(name).unwrap();
    assert_eq!(store.head(&file("a")).await.unwrap(), None);
    assert_eq!(store.get(&file("a"), 10).await.unwrap_err().kind(), ErrorKind::NoSuchFile);
    assert!(names(&table, store.list(&table)).await.is_empty());

    let all = ["a", "b", "d/p=a%2Fb c+é/f", "d/z"];
    for name in all {
        store.put_if_absent(&file(name), content.clone()).await.unwrap();
        assert_eq!(store.get(&file(name), 10).await.unwrap(), content);
    }
    store.put(&root.join("tt/sibling").unwrap(), content.clone()).await.unwrap();
    let taken = store.put_if_absent(&file("a"), "other".into()).await.unwrap_err();
    assert_eq!(taken.kind(), ErrorKind::AlreadyExists);
    assert_eq!(store.get_range(&file("a"), 8..20).await.unwrap(), "89");
    assert_eq!(store.get(&file("a"), 9).await.unwrap_err().kind(), ErrorKind::TooLarge);

    assert_eq!(names(&table, store.list(&table)).await, all);
    assert_eq!(names(&table, store.list_after(&table, "b")).await, all[2..]);
    let listing = store.list_folder(&table).await.unwrap();
    assert_eq!(listing.folders, [file("d")]);
    assert_eq!(listing.files.len(), 2);
    assert_eq!(Some(&listing.files[0]), store.head(&file("a")).await.unwrap().as_ref());

    let large = Bytes::from(vec![7; 33 << 20]);
    store.put(&file("a"), large.clone()).await.unwrap();
    assert!(store.get(&file("a"), u64::MAX).await.unwrap() == large);
    for _ in 0..2 {
        store.delete(&file("a")).await.unwrap();
    }
    assert_eq!(store.head(&file("a")).await.unwrap(), None);

    let pieces = || stream::iter((0..9).map(|it| Ok(Bytes::from(vec![it; 1 << 20]))));
    let failing = pieces().chain(stream::iter([Err(Error::invalid("cut off"))]));
    assert_eq!(store.put_stream(&file("a"), failing).await.unwrap_err().message(), "cut off");
    assert_eq!(store.head(&file("a")).await.unwrap(), None);
    assert_eq!(store.put_stream(&file("a"), pieces()).await.unwrap(), 9 << 20);
    assert_eq!(store.get_range(&file("a"), (8 << 20) - 1..(8 << 20) + 1).await.unwrap(), [7, 8][..]);

    let confined = store.confined_to(&table).unwrap();
    let outside = confined.get(&root.join("tt/sibling").unwrap(), 10).await.unwrap_err();
    assert_eq!(outside.code(), Some("path-outside-table"));
    assert_eq!(store.read_only().delete(&file("b")).await.unwrap_err().kind(), ErrorKind::Forbidden);
}

#[tokio::test]
async fn local_disk_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let root = Location::from_local_path(folder.path()).unwrap();
    conforms(&Store::local(&root).unwrap(), &root).await;
}

#[tokio::test]
async fn an_object_store_conforms() {
    let root = at("s3://bucket/lake");
    conforms(&Store::new(root.clone(), Arc::new(object_store::memory::InMemory::new())), &root).await;
}

#[tokio::test]
async fn symbolic_links_are_not_read_written_or_listed() {
    let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(outside.path().join("secret"), "x").unwrap();
    std::fs::write(inside.path().join("plain"), "x").unwrap();
    symlink(outside.path(), inside.path().join("folder")).unwrap();
    symlink(outside.path().join("secret"), inside.path().join("file")).unwrap();
    symlink(inside.path(), inside.path().join("loop")).unwrap();
    let root = Location::from_local_path(inside.path()).unwrap();
    let store = Store::local(&root).unwrap();

    for name in ["file", "folder/secret", "folder/new", "loop/plain"] {
        let link = root.join(name).unwrap();
        assert_eq!(store.get(&link, 9).await.unwrap_err().code(), Some("symbolic-link"));
        assert!(store.local_files().open(&link).is_none());
        assert_eq!(store.put(&link, "y".into()).await.unwrap_err().code(), Some("symbolic-link"));
        assert_eq!(store.delete(&link).await.unwrap_err().code(), Some("symbolic-link"));
    }
    assert!(store.local_files().open(&root.join("plain").unwrap()).is_some());
    assert_eq!(names(&root, store.list(&root)).await, ["plain"]);
    assert!(store.list_folder(&root).await.unwrap().folders.is_empty());
    let linked = store.list_folder(&root.join("folder").unwrap()).await.unwrap_err();
    assert_eq!(linked.code(), Some("symbolic-link"));
    assert_eq!(std::fs::read(outside.path().join("secret")).unwrap(), b"x");
}

#[test]
fn local_files_are_opened_in_their_own_folders_and_never_through_a_link() {
    let disk = tempfile::tempdir().unwrap();
    let paths = ["t/f", "t/a/f", "t/a/b/f", "t/c/f", "u/f", "u/a/f", "t/a/f", "t/f"];
    for path in paths.into_iter().chain(["hidden/f", "t/f#1"]) {
        let file = disk.path().join(path);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, path).unwrap();
    }
    for link in ["t/a/link", "linked"] {
        symlink(disk.path().join("hidden"), disk.path().join(link)).unwrap();
    }
    let root = Location::from_local_path(disk.path()).unwrap();
    let area = |name: &str| Store::local(&root).unwrap().confined_to(&root.join(name).unwrap()).unwrap();
    let store = area("t").and(&area("u")).and(&area("linked"));
    let mut files = store.local_files();
    for path in paths {
        let file = files.open(&root.join(path).unwrap()).unwrap();
        assert_eq!(std::io::read_to_string(file).unwrap(), path);
        for refused in ["hidden/f", "t/a/link/f", "t/absent/f", "t/f#1"] {
            assert!(files.open(&root.join(refused).unwrap()).is_none(), "{refused}");
        }
    }
    assert!(files.open(&root.join("linked/f").unwrap()).is_none());
}
