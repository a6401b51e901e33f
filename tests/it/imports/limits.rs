//! Each limit on both sides of its edge, and files that inflate without end.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

/// An import that reaches the moved Iceberg table `iceberg`, and that table's folder.
async fn with_iceberg(server: &Server) -> (Import, PathBuf) {
    let (import, folder) = (Import::of_delta(server, &["t"]).await, server.site.path("files/iceberg"));
    import.bring(folders(&["t"]), "copy").await;
    copy_iceberg_table(server, &imported("t"), &folder).await;
    (Import::create(server, "limited", json!({"connection": "files"})).await, folder)
}

/// The refusal's details, if the table is refused under these limits.
async fn refusal(import: &Import, limits: Value) -> Option<String> {
    import
        .client
        .put(&import.route, json!({"name": "limited", "connection": "files", "limits": limits}))
        .await
        .ok();
    let review = import.review(json!([{"folder": "iceberg", "moved": true}])).await;
    review["tables"][0]["refusal"]["details"].as_str().map(str::to_owned)
}

fn file_with(folder: &Path, part: &str) -> (PathBuf, Vec<u8>) {
    files_in(folder)
        .into_iter()
        .find(|(file, _)| file.file_name().unwrap().to_str().unwrap().contains(part))
        .unwrap()
}

fn json_items(json: &Value) -> usize {
    match json {
        Value::Object(members) => 1 + members.len() + members.values().map(json_items).sum::<usize>(),
        Value::Array(items) => 1 + items.iter().map(json_items).sum::<usize>(),
        _ => 0,
    }
}

#[tokio::test]
async fn each_limit_admits_its_own_figure_and_refuses_one_more_with_figure_limit_and_remedy() {
    let server = Server::start().await;
    let (import, folder) = with_iceberg(&server).await;
    let (data, json) = (file_with(&folder, ".parquet").1, file_with(&folder, ".metadata.json").1);
    let metadata: Value = serde_json::from_slice(&json).unwrap();
    // Three plain columns, and a struct of two.
    let columns = 5;
    for (name, what, known) in [
        ("data-files", "Data files", Some(1)),
        ("data-bytes", "Bytes of data files", Some(data.len())),
        ("rows", "Rows", Some(CUSTOMERS as usize)),
        ("cells", "Cells", Some(CUSTOMERS as usize * columns)),
        ("json-bytes", "bytes", Some(json.len())),
        ("json-items", "JSON objects", Some(json_items(&metadata))),
        ("metadata-bytes", "metadata read", None),
        ("manifest-values", "Values in manifests", None),
        ("avro-header-entries", "Entries in an Avro header", None),
        ("avro-header-bytes", "Bytes in an Avro header", None),
        ("avro-schema-bytes", "Avro schema", None),
        ("avro-schema-values", "Avro", None),
        ("avro-schema-records", "Avro schema", None),
        ("avro-block-bytes", "Avro block", None),
    ] {
        let (mut refused, mut edge) = known.map_or((0, 1), |edge| (edge - 1, edge));
        while known.is_none() && refusal(&import, json!({name: edge})).await.is_some() {
            (refused, edge) = (edge, edge * 4);
        }
        while edge - refused > 1 {
            let middle = refused.midpoint(edge);
            *(if refusal(&import, json!({name: middle})).await.is_some() {
                &mut refused
            } else {
                &mut edge
            }) = middle;
        }
        assert_eq!(refusal(&import, json!({name: edge})).await, None, "{name}");
        let details = refusal(&import, json!({name: refused})).await.expect(name);
        for part in [what, &format!(" {edge}"), &format!("the limit is {refused}. ")] {
            assert!(details.contains(part), "{name}: expected {part:?} in {details}");
        }
    }
}

#[tokio::test]
async fn an_import_can_only_lower_the_servers_limits_and_they_count_all_of_its_tables() {
    let server = Site::new().await.start(&["--import-limit", "data-files=2"]).await;
    let import = Import::of_delta(&server, &["a", "b", "c"]).await;
    let with = |limits: Value| json!({"name": "in", "connection": "files", "limits": limits});
    server.put(&import.route, with(json!({"data-files": 3}))).await.fails(400, "only lower");
    server.put(&import.route, with(json!({"files": 1}))).await.fails(400, "no limit files");
    server.put(&import.route, with(json!("strict"))).await.ok();

    import.bring(folders(&["a"]), "copy").await;
    let review = import.review(folders(&["b", "c"])).await;
    assert_eq!(each(&review, "/refusal/code"), json!([null, "import-too-large"]));
    import.bring(folders(&["b"]), "copy").await;
    grow(&server.site.path("files/a"));
    failed(import.refresh().await, "at least 3, and the limit is 2");
}

#[tokio::test]
async fn a_delta_table_is_held_to_the_limits_before_any_data_file_is_opened() {
    let server = Server::start().await;
    let (store, bucket) = super::runs::with_store(&server).await;
    let delta = bucket.join("t");
    copy_delta_table(&delta);
    let file_bytes = grow(&delta).metadata().unwrap().len() as usize;
    let log_bytes = files_in(&delta.join("_delta_log")).iter().map(|file| file.1.len()).sum();
    let import = Import::create(&server, "in", json!({"connection": "s3"})).await;
    let refusal_under = async |limits: Value| {
        server.put(&import.route, json!({"name": "in", "connection": "s3", "limits": limits})).await.ok();
        store.take();
        import.review(folders(&["t"])).await["tables"][0]["refusal"].take()
    };
    for (name, edge) in [("data-files", 2), ("data-bytes", 2 * file_bytes), ("metadata-bytes", log_bytes)] {
        assert_eq!(refusal_under(json!({name: edge})).await, Value::Null, "{name}");
        let refusal = refusal_under(json!({name: edge - 1})).await.to_string();
        assert!(refusal.contains(&format!("at least {edge}, and the limit is {}", edge - 1)), "{refusal}");
        let unread = if name == "metadata-bytes" { ".json" } else { ".parquet" };
        assert!(store.take().iter().all(|it| !it.path.ends_with(unread)), "{name}");
    }
}

#[tokio::test]
async fn decompression_bombs_are_refused_as_soon_as_they_pass_the_limit() {
    let server = Server::start().await;
    let (import, folder) = with_iceberg(&server).await;
    let megabyte = vec![b' '; 1 << 20];

    // A manifest list with one block of 16 GiB.
    let block = zstd::encode_all(&megabyte[..], 3).unwrap().repeat(16 << 10);
    let (list, honest) = file_with(&folder, "snap-");
    let schema = serde_json::to_vec(apache_avro::Reader::new(&honest[..]).unwrap().writer_schema()).unwrap();
    let mut bomb = b"Obj\x01\x04".to_vec();
    for part in [&b"avro.schema"[..], &schema, b"avro.codec", b"zstandard"] {
        bomb.extend(length_prefixed(part));
    }
    bomb.extend([&[0; 17][..], &[2], &length_prefixed(&block), &[0; 16]].concat());
    std::fs::write(list, bomb).unwrap();
    let details = refusal(&import, json!("strict")).await.unwrap();
    assert!(details.contains("Avro block: at least 16777217, and the limit is 16777216"), "{details}");

    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    member.write_all(&megabyte).unwrap();
    std::fs::write(file_with(&folder, ".metadata.json").0, member.finish().unwrap().repeat(900)).unwrap();
    let details = refusal(&import, json!("strict")).await.unwrap();
    assert!(details.contains("Bytes of JSON: at least 10485") && details.contains("is 1048576"), "{details}");
}

fn length_prefixed(bytes: &[u8]) -> Vec<u8> {
    let (mut prefix, mut rest) = (Vec::new(), bytes.len() << 1);
    while rest >= 0x80 {
        prefix.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [&prefix[..], &[rest as u8], bytes].concat()
}
