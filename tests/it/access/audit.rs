//! The audit log.

use super::*;

/// Each line as `outcome caller METHOD path detail`.
fn audited(server: &Server) -> Vec<String> {
    let lines: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let show = |line: &Value| {
        ["outcome", "caller", "method", "path", "detail"]
            .map(|field| line[field].as_str().unwrap_or("-"))
            .join(" ")
    };
    lines.iter().filter(|line| line["target"] == "audit").map(show).collect()
}

#[tokio::test]
async fn every_change_and_denial_says_who_did_what_to_which_object() {
    let server = Server::with_namespace().await;
    let user = new_client(&server, "user").await;
    let before = audited(&server).len();

    let table = server.create_table("t").await;
    server.get(&table).await.ok();
    user.get(&table).await.fails(404, "does not exist");
    let given = grant(&server, "user", "read", on_table("t")).await;
    let change = json!({"identifier": {"namespace": ["ns"], "name": "t"}, "updates": []});
    user.post(&format!("{V1}/transactions/commit"), json!({"table-changes": [change]}))
        .await
        .fails(403, "grant");
    server.delete(&given).await.ok();
    server.delete(&format!("{table}?purgeRequested=true&client_secret=careless")).await.ok();
    server.with_token("forged").get(CONFIG).await.fails(401, "not valid");
    sign_in(&server, "user", "wrong").await.status_is(401);
    sign_in(&server, "admin", ADMIN_SECRET).await.ok();

    let expected = [
        r#"done admin POST /v1/default/namespaces/ns/tables {"name":"t"}"#,
        "denied user GET /v1/default/namespaces/ns/tables/t -",
        r#"done admin POST /admin/v1/grants {"namespace":["ns"],"table":"t","warehouse":"default","role":"user","level":"read"}"#,
        r#"denied user POST /v1/default/transactions/commit {"tables":[{"namespace":["ns"],"name":"t"}]}"#,
        &format!(
            r#"done admin DELETE {given} {{"role":"user","level":"read","warehouse":"default","namespace":["ns"],"table":"t"}}"#
        ),
        r#"done admin DELETE /v1/default/namespaces/ns/tables/t {"purgeRequested":"true"}"#,
        "denied - GET /v1/config -",
        r#"denied - POST /v1/oauth/tokens {"client":"user"}"#,
        "done admin POST /v1/oauth/tokens -",
    ];
    assert_eq!(audited(&server)[before..], expected);
    assert!(!server.log().contains("careless"));
}

#[tokio::test]
async fn no_text_in_a_request_can_start_a_line_of_the_log() {
    let server = Site::new().await.start(&["--log-format", "text"]).await;
    let user = new_client(&server, "user").await;
    let forged = "x\nFORGED \u{1b}[31m\u{2028}";
    user.post(ROLES, json!({"name": forged})).await.fails(403, "administrator");
    user.get("/admin/v1/connections/x%0AFORGED").await.fails(404, "does not exist");
    user.delete("/admin/v1/connections/x%0AFORGED").await.fails(403, "administrator");
    server.post(ROLES, json!({forged: 1})).await.fails(400, "unknown field");
    sign_in(&server, forged, forged).await.status_is(401);
    let log = server.log();
    assert!(
        log.contains("FORGED") && !log.contains("\nFORGED") && !log.contains(['\u{1b}', '\u{2028}']),
        "{log}"
    );
}

#[tokio::test]
async fn reaching_for_another_tables_folder_is_a_denial_that_names_the_folder() {
    let server = Server::with_namespace().await;
    let folder = server.connect_folder("lake").await + "/t";
    server.try_create_table("t", json!({"location": folder})).await.ok();
    let before = audited(&server).len();
    server.try_create_table("u", json!({"location": folder})).await.fails(400, "overlaps");
    let shortcut = json!({"namespace": ["ns"], "location": folder});
    server.post(&format!("{W}/shortcuts"), shortcut.clone()).await.fails(400, "owns");
    let expected = [
        format!("denied admin POST {V1}/namespaces/ns/tables {}", json!({"location": folder, "name": "u"})),
        format!("denied admin POST {W}/shortcuts {shortcut}"),
    ];
    assert_eq!(audited(&server)[before..], expected);
}

#[tokio::test]
async fn a_secret_in_the_wrong_place_reaches_neither_the_answer_nor_the_log() {
    let server = Server::start().await;
    let user = new_client(&server, "user").await;
    let (secret, string) = ("7654321987", "AccountName=a;AccountKey=7654321987");
    let s3 = |secret: Value| {
        let keys =
            json!({"endpoint": "http://127.0.0.1:1", "access-key-id": "a", "secret-access-key": secret});
        json!({"name": "c", "url": "s3://bucket", "s3": keys})
    };
    for (body, cause) in [
        (json!({"azure": string}), "azure: invalid type: string, expected"),
        (json!({"url": string}), "expected an absolute path or a URL"),
        (json!({"translation-location": "abfss://c@a.test/t?sv=1&sig=7654321987"}), "`azure.sas-token`"),
        (json!(s3(json!(secret)).to_string()), "invalid type: string, expected"),
        (s3(json!(7_654_321_987_u64)), "s3.secret-access-key: invalid type: integer, expected a string"),
        (s3(json!("7654321987\n")), "line break"),
    ] {
        let answer = server.post("/admin/v1/connections", body).await;
        assert!(!answer.fails(400, cause).contains(secret));
    }
    let presigned = json!({"name": "c", "url": "s3://bucket/t?X-Amz-Signature=7654321987"});
    user.post("/admin/v1/connections", presigned).await.fails(403, "administrator");
    assert!(!server.log().contains(secret));
}

#[tokio::test]
async fn a_delete_of_files_is_audited_even_if_it_fails_midway() {
    let server = Server::start().await;
    server.connect_folder("lake").await;
    let (folder, route) = (server.site.path("lake/in"), "/admin/v1/connections/lake/files/in");
    std::fs::create_dir(&folder).unwrap();
    // The second is named like an upload in progress, so no listing shows it and its directory can't go.
    for name in ["file", "upload#1"] {
        std::fs::write(folder.join(name), "text").unwrap();
    }
    let before = audited(&server).len();
    server.delete(route).await.fails(409, "not empty");
    server.delete(&format!("{route}?recursive")).await.fails(503, "Files may have been deleted");
    assert!(!folder.join("file").exists());
    assert_eq!(audited(&server)[before..], [format!("unknown admin DELETE {route} -")]);
}
