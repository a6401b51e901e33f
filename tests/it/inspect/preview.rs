use super::*;
use crate::access::{grant, new_client, on_table};

fn values(preview: &Value) -> Value {
    preview["rows"].as_array().unwrap().iter().map(|row| row["values"].clone()).collect()
}

#[tokio::test]
async fn a_preview_gives_the_exact_first_rows_of_any_version_and_is_audited() {
    let server = Server::with_namespace().await;
    let reader = new_client(&server, "reader").await;
    for (table, query) in KINDS {
        let first = write(&server, table, query, &[(i64::MAX, "é"), (2, "b"), (3, "c")]).await;
        let second = write(&server, table, REPLACE, &[(4, "d")]).await;
        grant(&server, "reader", "read", on_table(table)).await;

        let expected = json!({
            "version": second,
            "columns": [{"name": "id", "type": "long"}, {"name": "name", "type": "string"}],
            "left-out": [],
            "rows": [{"values": [4, "d"], "shortened": []}],
            "has-more": false,
        });
        assert_eq!(reader.get(&at(table, "preview?limit=1")).await.ok(), expected);
        let older = reader.get(&at(table, &format!("preview?version={first}&limit=2"))).await.ok();
        assert_eq!((values(&older), &older["has-more"]), (json!([[i64::MAX, "é"], [2, "b"]]), &json!(true)));
        let narrow = reader.get(&at(table, "preview?columns=name")).await.ok();
        assert_eq!((values(&narrow), &narrow["left-out"]), (json!([["d"]]), &json!(["id"])));

        reader.get(&at(table, "preview?version=99")).await.fails(400, "Version 99 has expired");
        reader.get(&at(table, "preview?columns=nope")).await.fails(400, "no column `nope`");
        reader.get(&at(table, "preview?limit=1001")).await.fails(400, "`limit` is from 1 to 1000");
    }
    let audit = server.get("/admin/v1/audit?actor=reader&kind=data-access").await.ok();
    let records = audit["records"].as_array().unwrap();
    assert!(records.len() >= KINDS.len() && records.iter().all(|it| it["access"] == "rows"), "{audit}");

    server.create_table("empty").await;
    let empty = server.get(&at("empty", "preview")).await.ok();
    assert_eq!(
        (&empty["version"], values(&empty), &empty["columns"][0]["name"]),
        (&Value::Null, json!([]), &json!("id"))
    );
}

#[tokio::test]
async fn a_preview_stays_small_however_large_or_many_the_values_are() {
    let server = Server::with_namespace().await;
    let rows = json!([{"text": "é".repeat(5000), "list": vec![1; 1000]}, {"text": "short", "list": [1]}]);
    server.post(&at("large", "rows?columns=text:string,list:list%3Cint%3E"), rows).await.ok();
    let expected = json!([
        {"values": ["é".repeat(2044) + "…", "…"], "shortened": [0, 1]},
        {"values": ["short", [1]], "shortened": []},
    ]);
    assert_eq!(server.get(&at("large", "preview")).await.ok()["rows"], expected);

    write(&server, "long", "", &vec![(1, "x".repeat(4000)); 400]).await;
    let long = server.get(&at("long", "preview?limit=1000")).await;
    assert!(long.ok()["has-more"] == true && (1_000_000..1_100_000).contains(&long.body.len()));

    let row: Value = (0..203).map(|column| (format!("c{column}"), column)).collect();
    server.post(&at("wide", "rows"), row).await.ok();
    let wide = server.get(&at("wide", "preview")).await.ok();
    assert_eq!(wide["left-out"], json!(["c200", "c201", "c202"]));
    assert_eq!(values(&wide)[0].as_array().unwrap().len(), 200);
}
