//! History, recreated tables, rebuilds, and how much work a load does.

use sandur_delta::testing::TableBuilder;
use sandur_delta::{Log, probe};
use sandur_storage::Location;
use serde_json::json;

use super::super::convert;
use super::Fixture;

fn count(requests: &[String], start: &str) -> usize {
    requests.iter().filter(|request| request.starts_with(start)).count()
}

#[tokio::test]
async fn history_starts_at_the_first_load_unless_it_is_backfilled() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.request.options.history = 3;
    for first in 0..5 {
        fixture.append(first).await;
    }
    assert_eq!(fixture.load_exactly().await, [4]);
    fixture.request.options.backfill = true;
    assert_eq!(fixture.load_exactly().await, [2, 3, 4]);
    for first in 0..5 {
        fixture.append(first).await;
    }
    assert_eq!(fixture.load_exactly().await, [7, 8, 9]);
    assert_eq!(fixture.metadata().current_snapshot().unwrap().timestamp_ms, 1_009_000);
}

#[tokio::test]
async fn a_version_that_was_current_within_the_hour_outlives_the_history_limit() {
    let mut fixture = Fixture::new(&["a"]);
    (fixture.request.options.history, fixture.request.now_ms) = (1, 1_000_000);
    for first in 0..3 {
        fixture.append(first).await;
        fixture.load().await;
    }
    assert_eq!(fixture.load_exactly().await, [0, 1, 2]);
    fixture.request.now_ms = 1_001_500 + 3_600_000;
    assert_eq!(fixture.load_exactly().await, [1, 2]);
}

#[tokio::test]
async fn backfill_passes_over_versions_whose_files_were_vacuumed() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.request.options.backfill = true;
    let vacuumed = fixture.append(0).await;
    fixture.table.draft.files.clear();
    fixture.append(10).await;
    fixture.append(20).await;
    fixture.table.delete(&vacuumed).await;
    assert_eq!(fixture.load_exactly().await, [1, 2]);
    assert_eq!(fixture.notes(), ["history-cut"]);
}

#[tokio::test]
async fn a_snapshot_is_an_append_only_if_it_purely_adds() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.request.options.backfill = true;
    let first = fixture.append(0).await;
    fixture.append(10).await;
    fixture.table.delete_rows(&first, &[0], "u").await;
    fixture.table.commit().await;
    fixture.table.draft = fixture.table.versions[1].clone();
    fixture.table.commit().await;
    let mut rearranged = fixture.table.draft.files[&first].add.clone();
    rearranged["dataChange"] = false.into();
    fixture.table.commit_actions(&[json!({"add": rearranged})]).await;
    fixture.load_exactly().await;
    let operations: Vec<_> =
        fixture.metadata().snapshots.iter().map(|s| s.summary["operation"].clone()).collect();
    assert_eq!(operations, ["append", "append", "delete", "overwrite", "replace"]);
}

#[tokio::test]
async fn an_unchanged_log_costs_two_requests_and_a_recreated_or_cleaned_one_is_noticed() {
    for root in ["s3://lake", "file:///lake"] {
        let mut fixture = Fixture::at(root, &["a"]);
        let (source, folder) = (fixture.request.source.clone(), fixture.request.folder.clone());
        fixture.append(0).await;
        let first_id = fixture.load().await.current_snapshot_id;
        let known = fixture.last.as_ref().unwrap().mark.clone();
        fixture.storage.take();
        assert_eq!(probe(&source, &folder, Some(&known)).await.unwrap(), known);
        assert_eq!(fixture.storage.take().len(), 2);

        fixture.table = TableBuilder::new(fixture.table.store.clone(), folder.clone(), &["b"]);
        fixture.append(10).await;
        let recreated = probe(&source, &folder, Some(&known)).await.unwrap();
        assert!(recreated.version == known.version && recreated != known);
        fixture.load_exactly().await;
        assert_ne!(fixture.metadata().current_snapshot_id, first_id);

        fixture.append(20).await;
        fixture.append(30).await;
        fixture.table.checkpoint(2).await;
        fixture.table.clean_log(false).await;
        let (store, at) = (source.clone(), folder.clone());
        let cleaned =
            tokio::spawn(async move { probe(&store, &at, Some(&recreated)).await }).await.unwrap().unwrap();
        assert_eq!(cleaned.version, 2);
        assert_eq!(probe(&source, &folder, Some(&cleaned)).await.unwrap(), cleaned);
        assert_eq!(fixture.load_exactly().await, [2]);
    }
}

#[tokio::test]
async fn deleting_one_file_reads_and_rewrites_one_manifest() {
    let mut fixture = Fixture::new(&["a"]);
    for _ in 0..59 {
        fixture.table.append(1, |_, _| Some(1)).await;
    }
    let doomed = fixture.append(0).await;
    fixture.load().await;
    fixture.table.draft.files.remove(&doomed);
    fixture.table.commit().await;
    fixture.storage.take();
    fixture.load().await;
    let requests = fixture.storage.take();
    let starts =
        ["GET generated/manifest", "PUT generated/manifest", "PUT generated/index", "GET table/part"];
    assert_eq!(starts.map(|start| count(&requests, start)), [1, 1, 0, 0], "{requests:#?}");
}

#[tokio::test]
async fn small_manifests_are_merged_as_they_pile_up() {
    let mut fixture = Fixture::new(&["a"]);
    for first in 0..30 {
        fixture.append(first).await;
        fixture.load().await;
    }
    let metadata = fixture.metadata();
    assert!(fixture.reader(&metadata).manifests(metadata.current_snapshot().unwrap()).await.len() <= 12);
}

#[tokio::test]
async fn statistics_that_a_footer_disproves_are_never_served() {
    let mut fixture = Fixture::new(&["a"]);
    let path = fixture.table.append(2, |row, _| Some(row as i64)).await;
    fixture.table.commit().await;
    fixture.load_exactly().await;
    assert!(fixture.notes().is_empty());

    // The log may restate a file's statistics at any time.
    let lie = json!({"numRecords": 2, "minValues": {"a": 1}, "maxValues": {"a": 1}});
    fixture.table.draft.files.get_mut(&path).unwrap().add["stats"] = lie.to_string().into();
    fixture.table.commit().await;
    assert_eq!(fixture.load_exactly().await, [0, 1]);
    assert_eq!(fixture.notes(), ["wrong-statistics"]);
    fixture.request.options.format_version = 3;
    fixture.load_exactly().await;
    assert_eq!(fixture.footers_read(), 2);
}

#[tokio::test]
async fn with_prefetched_files_a_load_reads_only_the_new_footers_yet_notices_an_emptied_folder() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.prefetched.recent = Some(sandur_storage::cache::Cache::new(1 << 20).section());
    let (source, folder) = (fixture.request.source.clone(), fixture.request.folder.clone());
    for _ in 0..11 {
        fixture.table.append(1, |_, _| Some(1)).await;
    }
    let requests_for_append = async |fixture: &mut Fixture| {
        fixture.append(0).await;
        let known = fixture.last.as_ref().map(|last| &last.mark);
        fixture.prefetched.log = Some(Log::probe(&source, &folder, known).await.unwrap().into());
        fixture.storage.take();
        fixture.load().await;
        let requests = fixture.storage.take();
        ["LIST", "HEAD", "GET generated", "GET table"].map(|start| count(&requests, start))
    };
    assert_eq!(requests_for_append(&mut fixture).await[..2], [0, 0], "a first load lists nothing again");
    assert_eq!(requests_for_append(&mut fixture).await, [0, 1, 0, 1]);

    for file in fixture.generated().await {
        fixture.table.store.delete(&Location::parse(&file).unwrap()).await.unwrap();
    }
    requests_for_append(&mut fixture).await;
    fixture.load_exactly().await;
}

#[tokio::test]
async fn replicas_that_race_give_the_same_ids_and_different_files() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.append(0).await;
    let rival = convert(fixture.request.clone()).await.unwrap();
    let ours = fixture.load().await;
    let theirs = sandur_iceberg::metadata::TableMetadata::parse(&rival.metadata_json).unwrap();
    assert_eq!((ours.current_snapshot_id, ours.schemas), (theirs.current_snapshot_id, theirs.schemas));
    assert!(rival.written.iter().all(|file| !fixture.last.as_ref().unwrap().written.contains(file)));
}

#[tokio::test]
async fn lost_generated_files_are_made_anew_with_the_same_field_ids() {
    for (lost, is_appended_to) in
        [("snap-", true), ("manifest-", false), ("index-", true), ("deletes-", false), ("facts-", true)]
    {
        let mut fixture = Fixture::new(&["a"]);
        for _ in 0..10 {
            fixture.table.append(1, |_, _| Some(1)).await;
        }
        let path = fixture.append(0).await;
        fixture.load().await;
        fixture.table.add_column("first");
        fixture.table.draft.columns.reverse();
        fixture.table.delete_rows(&path, &[1], "u").await;
        fixture.table.commit().await;
        let before = fixture.load().await.current_schema().unwrap().fields.clone();
        for file in fixture.generated().await.iter().filter(|file| file.contains(lost)) {
            fixture.table.store.delete(&Location::parse(file).unwrap()).await.unwrap();
        }
        if is_appended_to {
            fixture.table.draft.files.remove(&path);
            fixture.append(10).await;
        }
        fixture.load_exactly().await;
        assert_eq!(fixture.metadata().current_schema().unwrap().fields, before, "{lost}");
    }
}

#[tokio::test]
async fn a_garbled_state_means_a_new_start_that_leaves_no_old_file() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.append(0).await;
    fixture.load().await;
    let (old, state) = (fixture.generated().await, fixture.request.previous.clone().unwrap());
    fixture.table.store.put(&state, "{".into()).await.unwrap();
    fixture.load_exactly().await;
    assert!(fixture.generated().await.is_disjoint(&old));
}

#[tokio::test]
async fn a_state_of_a_newer_release_is_left_alone() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.append(0).await;
    fixture.load().await;
    let state = fixture.request.previous.clone().unwrap();
    fixture.table.store.put(&state, r#"{"state-version":3}"#.into()).await.unwrap();
    assert!(fixture.try_load().await.unwrap_err().message().contains("newer release"));
}

#[tokio::test]
async fn a_commit_larger_than_one_read_is_translated_whole() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.request.options.backfill = true;
    for _ in 0..2 {
        for _ in 0..3 {
            let path = fixture.table.append(1, |_, _| Some(1)).await;
            fixture.table.draft.files.get_mut(&path).unwrap().add["tags"] =
                json!({"pad": "x".repeat(1_500_000)});
        }
        fixture.table.commit().await;
    }
    assert_eq!(fixture.load_exactly().await, [0, 1]);
}
