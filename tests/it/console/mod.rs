//! The console over plain HTTP. What takes a real browser is in `tests/engines/console`.

mod actions;
mod every_route;
mod forms;
mod home;
mod pages;
mod reused_names;
mod sessions;
mod table_tabs;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use http::Method;
use serde_json::{Value, json};

use crate::support::*;

pub const SIGN_IN: &str = "/console/sign-in";
pub const WAREHOUSES: &str = "/console/warehouses";
const DEFAULT: &str = "/console/warehouses/default";
const NS: &str = "/console/warehouses/default/namespaces/ns";
const BEFORE_TOKEN: &str = r#"name="form-token" value=""#;

static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
    builder.redirect(reqwest::redirect::Policy::none()).tls_certs_only([]).build().unwrap()
});

/// Keeps cookies, and follows no redirect. A clone has a copy of the cookies.
#[derive(Clone)]
pub struct Browser {
    url: String,
    cookies: BTreeMap<String, String>,
    headers: Vec<(&'static str, String)>,
}

impl Browser {
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), cookies: BTreeMap::new(), headers: Vec::new() }
    }

    pub async fn signed_in(url: &str, client: &str, secret: &str) -> Self {
        let mut browser = Self::new(url);
        let answer = browser.submit(SIGN_IN, &[("client", client), ("secret", secret)]).await;
        assert_eq!(answer.status, 303, "{}", answer.text());
        browser
    }

    pub async fn of_admin(server: &Server) -> Self {
        Self::signed_in(&server.url, "admin", ADMIN_SECRET).await
    }

    /// Of a new client, whose role has the same name and no grants yet.
    pub async fn of_new_client(server: &Server, name: &str) -> Self {
        server.post("/admin/v1/roles", json!({"name": name})).await.ok();
        let client = server.post("/admin/v1/clients", json!({"name": name, "roles": [name]})).await.ok();
        Self::signed_in(&server.url, name, client["client-secret"].as_str().unwrap()).await
    }

    pub fn at(&self, url: &str) -> Self {
        Self { url: url.to_owned(), ..self.clone() }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut browser = self.clone();
        browser.headers.push((name, value.to_owned()));
        browser
    }

    pub async fn send(&mut self, method: Method, path: &str, fields: &[(&str, &str)]) -> Answer {
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut request =
            HTTP.request(method, format!("{}{path}", self.url)).header("cookie", cookies.join("; "));
        for (name, value) in &self.headers {
            request = request.header(*name, value.as_str());
        }
        let response = request.body(serde_urlencoded::to_string(fields).unwrap()).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        for line in headers.get_all("set-cookie") {
            let (name, value) = line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.to_owned(), value.to_owned());
        }
        self.cookies.retain(|_, value| !value.is_empty());
        Answer { status, headers, body: response.bytes().await.unwrap() }
    }

    pub async fn get(&mut self, path: &str) -> Answer {
        self.send(Method::GET, path, &[]).await
    }

    /// The HTML of a page that has this status.
    pub async fn page(&mut self, path: &str, status: u16) -> String {
        let answer = self.get(path).await;
        assert_eq!(answer.status, status, "{path}: {}", answer.text());
        answer.text()
    }

    /// That of a form which has just been shown.
    pub async fn token(&mut self) -> String {
        let mut answer = self.get(SIGN_IN).await;
        if answer.status != 200 {
            answer = self.get(&format!("{DEFAULT}/new-namespace")).await;
        }
        answer.text().split(BEFORE_TOKEN).nth(1).unwrap().split('"').next().unwrap().to_owned()
    }

    pub async fn post(&mut self, path: &str, token: &str, fields: &[(&str, &str)]) -> Answer {
        self.send(Method::POST, path, &[&[("form-token", token)], fields].concat()).await
    }

    pub async fn submit(&mut self, path: &str, fields: &[(&str, &str)]) -> Answer {
        let token = self.token().await;
        self.post(path, &token, fields).await
    }

    /// Opens a form, and gives the id of the object that it is for.
    async fn object_id(&mut self, path: &str) -> String {
        let page = self.page(path, 200).await;
        page.split(r#"name="object-id" value=""#).nth(1).unwrap().split('"').next().unwrap().to_owned()
    }

    pub async fn is_signed_in(&mut self) -> bool {
        let answer = self.get(WAREHOUSES).await;
        assert!([200, 303].contains(&answer.status), "{}", answer.text());
        answer.status == 200
    }

    fn session_secret(&self) -> String {
        self.cookies.iter().find(|(name, _)| name.starts_with("sandur_session")).unwrap().1.clone()
    }
}

/// Each rendering has another token.
fn without_tokens(html: &str) -> String {
    let mut parts = html.split(BEFORE_TOKEN);
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |kept, part| kept + part.split_once('"').unwrap().1)
}

#[track_caller]
pub fn assert_holds(html: &str, parts: &[&str]) {
    for part in parts {
        assert!(html.contains(part), "{part} is not in {html}");
    }
}

#[track_caller]
pub fn assert_leads_to(answer: &Answer, location: &str) {
    assert_eq!(answer.status, 303, "{}", answer.text());
    assert_eq!(answer.header("location"), location);
}

/// The stored audit records, oldest first, each as `kind outcome METHOD path`.
async fn audited(admin: &Client, query: &str) -> Vec<String> {
    let page = admin.get(&format!("/admin/v1/audit?{query}")).await.ok();
    let show = |record: &Value| {
        let request = &record["request"];
        let fields = [&record["kind"], &record["outcome"], &request["method"], &request["path"]];
        fields.map(|field| field.as_str().unwrap()).join(" ")
    };
    page["records"].as_array().unwrap().iter().rev().map(show).collect()
}

/// In the namespace `ns`.
async fn create_view(admin: &Client, name: &str, sql: &str) {
    let version = json!({
        "version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}, "default-namespace": [],
        "representations": [{"type": "sql", "sql": sql, "dialect": "spark"}],
    });
    let view = json!({"name": name, "schema": schema(), "view-version": version});
    admin.post(&format!("{V1}/namespaces/ns/views"), view).await.ok();
}

/// Returns its id.
async fn start_job(admin: &Client) -> String {
    let answer = admin.post(&format!("{W}/conversions"), json!({"namespace": ["ns"]})).await;
    answer.status_is(202)["id"].as_str().unwrap().to_owned()
}
