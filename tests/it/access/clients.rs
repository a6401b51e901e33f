//! Making, changing and revoking clients, secrets, tokens and roles.

use http::Method;

use super::*;

async fn patch(client: &Client, name: &str, body: Value) -> Answer {
    client.send(Method::PATCH, &format!("{CLIENTS}/{name}"), body.to_string()).await
}

async fn long_lived_token(server: &Client, client: &str, request: Value) -> String {
    let made = server.post(&format!("{CLIENTS}/{client}/tokens"), request).await.ok();
    made["token"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn secrets_and_tokens_are_shown_once_and_never_stored_or_logged() {
    let server = Server::start().await;
    let keyed = server.with_header("idempotency-key", "one");
    let made = keyed.post(CLIENTS, json!({"name": "job"})).await.ok();
    assert_eq!(made["client-id"], "job");
    assert_eq!(keyed.post(CLIENTS, json!({"name": "job"})).await.ok(), made);
    server.post(CLIENTS, json!({"name": "job"})).await.fails(409, "Client already exists: job");
    let secret = made["client-secret"].as_str().unwrap();
    let token = long_lived_token(&server, "job", json!({"name": "device"})).await;
    let session = session_token(&server, "job", secret).await;
    sign_in(&server, secret, "job").await.status_is(401);

    let mut seen = server.log();
    for route in ["", "/job", "/job/tokens"] {
        seen += &server.get(&format!("{CLIENTS}{route}")).await.ok().to_string();
    }
    seen.extend(files_in(&server.site.path("data")).iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)));
    for hidden in [secret, &token, &session, ADMIN_SECRET] {
        assert!(!seen.contains(hidden));
    }
}

#[tokio::test]
async fn a_revoked_client_stops_at_once_here_and_soon_on_another_replica() {
    let server = Server::start().await;
    let replica = server.site.start(&[]).await;
    let secret = new_secret(&server, "job").await;
    let tokens = [
        session_token(&server, "job", &secret).await,
        long_lived_token(&server, "job", json!({"name": "d"})).await,
    ];
    for token in &tokens {
        replica.with_token(token).get(CONFIG).await.ok();
        server.with_token(token).get(CONFIG).await.ok();
    }
    server.delete(&format!("{CLIENTS}/job")).await.ok();
    server.post(CLIENTS, json!({"name": "job"})).await.ok();
    sign_in(&replica, "job", &secret).await.status_is(401);
    for token in &tokens {
        server.with_token(token).get(CONFIG).await.fails(401, "revoked");
    }
    // The promise itself: a slow machine only waits longer.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    for token in &tokens {
        replica.with_token(token).get(CONFIG).await.fails(401, "revoked");
    }
}

#[tokio::test]
async fn a_rotated_secret_lasts_for_its_overlap_and_long_lived_tokens_stay() {
    let server = Server::start().await;
    let first = new_secret(&server, "job").await;
    let session = server.signed_in("job", &first).await;
    let device = server.with_token(&long_lived_token(&server, "job", json!({"name": "device"})).await);
    let rotate = async |overlap: u32| {
        let rotated =
            server.post(&format!("{CLIENTS}/job/secret"), json!({"overlap-seconds": overlap})).await.ok();
        rotated["client-secret"].as_str().unwrap().to_owned()
    };
    let second = rotate(3600).await;
    sign_in(&server, "job", &first).await.ok();
    session.get(CONFIG).await.ok();

    let third = rotate(0).await;
    for (secret, status) in [(first, 401), (second, 401), (third, 200)] {
        sign_in(&server, "job", &secret).await.status_is(status);
    }
    session.get(CONFIG).await.fails(401, "revoked");
    device.get(CONFIG).await.ok();
}

#[tokio::test]
async fn a_long_lived_token_ends_by_name_or_by_time_and_yields_no_other_token() {
    let server = Server::start().await;
    let tokens = format!("{CLIENTS}/admin/tokens");
    let lasting = long_lived_token(&server, "admin", json!({"name": "lasting"})).await;
    let brief = long_lived_token(&server, "admin", json!({"name": "brief", "lifetime-seconds": 1})).await;
    server.post(&tokens, json!({"name": "lasting"})).await.fails(409, "Token already exists");
    assert_eq!(listed(&server.get(&tokens).await, "tokens", "name"), ["brief", "lasting"]);
    sign_in(&server, "admin", &lasting).await.status_is(401);

    let exchanged = exchange(&server.anonymous(), &lasting).await.ok();
    assert_eq!((&exchanged["access_token"], exchanged.get("expires_in")), (&json!(lasting), None));

    eventually("it expired", async || server.with_token(&brief).get(CONFIG).await.status == 401).await;
    server.with_token(&lasting).get(CONFIG).await.ok();
    server.delete(&format!("{tokens}/lasting")).await.ok();
    server.with_token(&lasting).get(CONFIG).await.fails(401, "revoked");
    server.delete(&format!("{tokens}/lasting")).await.fails(404, "Token does not exist");
}

#[tokio::test]
async fn the_last_administrator_stays_even_when_two_remove_each_other() {
    let server = Server::start().await;
    server.delete(&format!("{CLIENTS}/admin")).await.fails(409, "last administrator");
    patch(&server, "admin", json!({"admin": false})).await.fails(409, "last administrator");

    let replica = server.site.start(&[]).await;
    let secret = new_secret(&server, "second").await;
    patch(&server, "second", json!({"admin": true})).await.ok();
    let second = replica.signed_in("second", &secret).await;
    let demote = || json!({"admin": false});
    let (one, other) = tokio::join!(patch(&server, "second", demote()), patch(&second, "admin", demote()));
    assert_eq!([one, other].iter().filter(|answer| answer.status == 200).count(), 1);
}

#[tokio::test]
async fn a_deleted_admin_comes_back_only_through_the_environment() {
    let server = Server::start().await;
    let site = server.site.clone();
    let first_session = Client::clone(&server);
    drop(site.start(&[]).await);
    server.post(CLIENTS, json!({"name": "second", "admin": true})).await.ok();
    first_session.delete(&format!("{CLIENTS}/admin")).await.ok();

    let plain = site.spawn(site.serve().env_remove("SANDUR_ADMIN_SECRET"));
    sign_in(&plain, "admin", ADMIN_SECRET).await.status_is(401);
    let restored = site.start(&[]).await;
    assert_eq!(listed(&restored.get(CLIENTS).await, "clients", "admin"), [true, true]);
}

#[tokio::test]
async fn clients_and_roles_are_paged_and_bad_requests_name_their_fault() {
    let server = Server::start().await;
    for name in ["b", "B", "a_1"] {
        new_secret(&server, name).await;
    }
    for (route, key, names) in
        [(CLIENTS, "clients", &["B", "a_1", "admin", "b"][..]), (ROLES, "roles", &["B", "a_1", "b"])]
    {
        let first = server.get(&format!("{route}?pageSize=2&pageToken=")).await;
        let token = first.ok()["next-page-token"].take();
        let rest = server.get(&format!("{route}?pageToken={}", token.as_str().unwrap())).await;
        assert_eq!([listed(&first, key, "name"), listed(&rest, key, "name")].concat(), names);
    }
    assert_eq!(patch(&server, "b", json!({"roles": ["b", "B", "b"]})).await.ok()["roles"], json!(["B", "b"]));
    server.delete(&format!("{ROLES}/B")).await.ok();
    assert_eq!(server.get(&format!("{CLIENTS}/b")).await.ok()["roles"], json!(["b"]));

    server.post(CLIENTS, json!({"name": "c", "role": "b"})).await.fails(400, "unknown field `role`");
    server.post(CLIENTS, json!({"name": "c:d"})).await.fails(400, "The name of a client");
    server
        .post(CLIENTS, json!({"name": "c", "roles": ["typo"]}))
        .await
        .fails(404, "Role does not exist: typo");
    server.get(&format!("{CLIENTS}/c")).await.fails(404, "Client does not exist: c");
    server.post(ROLES, json!({"name": "b"})).await.fails(409, "Role already exists: b");
}
