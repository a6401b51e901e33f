//! What pages hold, their headers, and how they are reached.

use super::*;

/// The value of the first attribute that starts with `start`, as a path.
fn address_in(html: &str, start: &str) -> String {
    let (_, rest) =
        html.split_once(&format!("\"./{start}")).unwrap_or_else(|| panic!("no {start} in {html}"));
    format!("/console/{start}{}", rest.split('"').next().unwrap())
}

#[tokio::test]
async fn pages_allow_only_their_own_assets_and_are_not_kept_and_assets_are() {
    let server = Server::start().await;
    assert!(server.greeting.contains(&format!("Its console is at {}/console/\n", server.url)));
    let mut admin = Browser::of_admin(&server).await;
    for (path, status) in [("/console/", 200), ("/console/none", 404), (NS, 404), (SIGN_IN, 303)] {
        let answer = admin.get(path).await;
        assert_eq!(answer.status, status, "{path}");
        let policy = answer.header("content-security-policy");
        assert_holds(policy, &["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"]);
        assert!(!policy.contains("unsafe"));
        let names = ["cache-control", "x-content-type-options", "referrer-policy"];
        assert_eq!(names.map(|name| answer.header(name)), ["no-store", "nosniff", "same-origin"]);
    }

    let logo = address_in(&admin.page("/console/", 200).await, "assets/");
    let answer = Browser::new(&server.url).get(&logo).await;
    assert_eq!((answer.status, answer.header("content-type")), (200, "image/svg+xml"));
    assert_holds(answer.header("cache-control"), &["immutable"]);
    assert_eq!(admin.get("/console/assets/earlier/console.js").await.header("cache-control"), "no-store");

    assert_leads_to(&admin.with_header("accept", "text/html,*/*").get("/").await, "/console/");
    assert_leads_to(&admin.get("/console").await, "/console/");
    server.get("/").await.fails(404, "No such route");
}

#[tokio::test]
async fn the_console_works_under_a_prefix_whether_or_not_a_proxy_removes_it() {
    let site = Site::new().await;
    for prefix in ["/lake/catalog", "/console"] {
        let server = site.start(&["--path-prefix", prefix]).await;
        for url in [server.url.as_str(), server.url.strip_suffix(prefix).unwrap()] {
            Client::new(url).signed_in("admin", ADMIN_SECRET).await.get("/v1/config").await.ok();
            let mut browser = Browser::new(url);
            let answer = browser.submit(SIGN_IN, &[("client", "admin"), ("secret", ADMIN_SECRET)]).await;
            assert_leads_to(&answer, &format!("{prefix}/console/"));
            assert_holds(answer.header("set-cookie"), &[&format!("; Path={prefix}/console;")]);
            for path in ["/console/", DEFAULT] {
                let page = browser.page(path, 200).await;
                assert_holds(&page, &[&format!(r#"<base href="{prefix}/console/">"#)]);
                assert_eq!(browser.get(&address_in(&page, "assets/")).await.status, 200);
            }
        }
    }
}

#[tokio::test]
async fn without_sign_in_pages_are_open_to_this_machine_and_forms_are_still_checked() {
    let server = Site::new().await.start(&["--no-auth"]).await;
    let mut browser = Browser::new(&server.url);
    let page = browser.page(WAREHOUSES, 200).await;
    assert!(page.contains("warehouses/default") && !page.contains("Sign out"), "{page}");

    let new = format!("{DEFAULT}/new-namespace");
    assert_eq!(browser.send(Method::POST, &new, &[("name", "ns")]).await.status, 403);
    assert_leads_to(&browser.submit(&new, &[("name", "ns")]).await, NS);

    let foreign = browser.with_header("host", "other.example").page(WAREHOUSES, 403).await;
    assert!(!foreign.contains("warehouses/default") && !foreign.contains(BEFORE_TOKEN), "{foreign}");
}

#[tokio::test]
async fn names_and_values_stay_text_and_lead_to_their_pages() {
    const MARKUP: &str = "<b>\"'&?#%2F/+ü";
    const ESCAPED: &str = "&#60;b&#62;&#34;&#39;&#38;?#%2F/+ü";
    let server = Server::with_namespace().await;
    let field = json!({"id": 1, "name": MARKUP, "type": "long", "required": true, "doc": MARKUP});
    let table = json!({"name": MARKUP, "schema": {"type": "struct", "fields": [field]}, "properties": {MARKUP: MARKUP}});
    server.post(&format!("{V1}/namespaces/ns/tables"), table).await.ok();
    server.create_namespace(&["ns", MARKUP]).await;
    create_view(&server, &format!("{MARKUP}2"), MARKUP).await;

    let mut admin = Browser::of_admin(&server).await;
    let listing = admin.page(NS, 200).await;
    let linked = |below: &str| address_in(&listing, &format!("warehouses/default/namespaces/ns{below}"));
    let query = serde_urlencoded::to_string([("q", MARKUP)]).unwrap();
    for (path, status) in [
        (NS.to_owned(), 200),
        (linked("/tables/"), 200),
        (linked("/views/"), 200),
        (linked("%1F"), 200),
        (linked("%1F") + "/drop", 200),
        (format!("{DEFAULT}/search?{query}"), 200),
        (linked("/tables/") + "3", 404),
    ] {
        let page = admin.page(&path, status).await;
        assert!(page.contains(ESCAPED) && !page.contains("<b>"), "{path}: {page}");
    }
}

#[tokio::test]
async fn a_namespace_shows_a_hundred_tables_at_a_time_and_a_broken_table_keeps_its_header() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    copy_delta_table(&server.site.path("lake/t"));
    let link = |number: i32| json!({"namespace": ["ns"], "name": format!("t{number:03}"), "location": format!("{lake}/t")});
    server.post(&format!("{W}/shortcuts"), (0..101).map(link).collect()).await.ok();

    let mut admin = Browser::of_admin(&server).await;
    let first = admin.page(NS, 200).await;
    assert_eq!(first.matches("/tables/t").count(), 100);
    assert_holds(&first, &[">Delta<", ">Linked<"]);
    let second = admin.page(&address_in(&first, "warehouses/default/namespaces/ns?after="), 200).await;
    assert_eq!(second.matches("/tables/t").count(), 1);
    assert_holds(&second, &["/tables/t100", "First page"]);

    let table = format!("{NS}/tables/t100");
    assert_holds(&admin.page(&table, 200).await, &["customer_id", "address.</span>city"]);
    std::fs::remove_dir_all(server.site.path("lake/t/_delta_log")).unwrap();
    let broken = admin.get(&table).await;
    assert!(broken.status >= 400);
    assert_holds(&broken.text(), &[">Delta<", r#"role="alert""#]);
}

#[tokio::test]
async fn a_jobs_page_is_live_until_the_job_ends_and_cancels_it() {
    let server = Site::new().await.start(&["--no-background-work"]).await;
    server.create_namespace(&["ns"]).await;
    let job = format!("/console/jobs/{}", start_job(&server).await);
    let mut admin = Browser::of_admin(&server).await;
    let mut script = admin.with_header("x-fragment", "true");
    assert_holds(&admin.page(&job, 200).await, &["<sandur-fragment", "Cancel job"]);
    let queued = script.get(&job).await;
    assert_eq!(queued.header("x-fragment"), "live");
    assert!(!queued.text().contains("<html"));

    assert_leads_to(&admin.submit(&job, &[]).await, &job);
    let cancelled = script.get(&job).await;
    assert_eq!(cancelled.header("x-fragment"), "final");
    assert_holds(&cancelled.text(), &[">Cancelled<"]);

    assert_leads_to(&admin.submit("/console/sign-out", &[]).await, SIGN_IN);
    assert_eq!(script.get(&job).await.status, 401);
}
