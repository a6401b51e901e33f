//! The fields for a remote catalog and its sign-in, which `imports/catalog_fields.html` shows.

use std::collections::BTreeMap;

use sandur_catalog::remote::{CatalogSettings, SignIn};
use sandur_core::error::{Error, Result};
use serde_json::{Map, Value, json};

use crate::console::form::Form;

/// What a catalog is asked for unless the import names a scope. An empty field asks for none.
const DEFAULT_SCOPE: &str = "catalog";

pub(super) struct CatalogFields {
    /// The names of the headers that are saved.
    pub headers: Vec<String>,
    pub secret_hint: &'static str,
}

impl CatalogFields {
    pub fn of(saved: Option<&CatalogSettings>) -> Self {
        let Some(saved) = saved else { return Self { headers: Vec::new(), secret_hint: "" } };
        Self {
            headers: saved.headers.keys().cloned().collect(),
            secret_hint: "Leave it blank to keep the saved one. Enter it again if you change a URL or the key's id.",
        }
    }

    pub fn preset(mut form: Form, saved: Option<&CatalogSettings>) -> Form {
        if let Some(saved) = saved {
            form = preset_sign_in(form, &saved.sign_in)
                .preset("url", &saved.url)
                .preset_all("warehouse", &saved.warehouse)
                .preset_all("prefix", &saved.prefix)
                .preset_all("kept-header", saved.headers.keys())
                .preset_all("vended-credentials", saved.vended_credentials.then_some("on"));
        }
        form.preset("sign-in", "oauth2").preset("scope", DEFAULT_SCOPE)
    }

    /// The import's `catalog`. A secret that was left blank is null, for which the API keeps the saved one.
    pub fn read(form: &Form) -> Result<Value> {
        Ok(json!({
            "url": form.required("url")?,
            "warehouse": form.optional("warehouse"),
            "prefix": form.optional("prefix"),
            "headers": read_headers(form)?,
            "sign-in": read_sign_in(form)?,
            "vended-credentials": form.is_checked("vended-credentials"),
        }))
    }
}

fn preset_sign_in(form: Form, sign_in: &SignIn) -> Form {
    match sign_in {
        SignIn::None {} => form.preset("sign-in", "none"),
        SignIn::Bearer { .. } => form.preset("sign-in", "bearer"),
        SignIn::Oauth2 { client_id, scope, audience, resource, token_url, .. } => form
            .preset("sign-in", "oauth2")
            .preset("client-id", client_id)
            .preset_all("scope", scope)
            .preset_all("audience", audience)
            .preset_all("resource", resource)
            // With its trailing slash, without which it would count as another URL.
            .preset_all("token-url", token_url.as_ref().map(|endpoint| endpoint.url())),
        SignIn::Sigv4(keys) => form
            .preset("sign-in", "sigv4")
            .preset("service", &keys.service)
            .preset("region", &keys.region)
            .preset_all("access-key-id", &keys.access_key_id),
    }
}

fn read_sign_in(form: &Form) -> Result<Value> {
    let secret = |name: &str| form.optional(name).map(|_| form.value(name).to_owned());
    Ok(match form.value("sign-in") {
        "bearer" => json!({"type": "bearer", "token": secret("token")}),
        "oauth2" => json!({
            "type": "oauth2",
            "client-id": form.required("client-id")?,
            "client-secret": secret("client-secret"),
            "scope": form.value("scope").trim(),
            "audience": form.optional("audience"),
            "resource": form.optional("resource"),
            "token-url": form.optional("token-url"),
        }),
        "sigv4" => json!({
            "type": "sigv4",
            "service": form.required("service")?,
            "region": form.required("region")?,
            "access-key-id": form.optional("access-key-id"),
            "secret-access-key": secret("secret-access-key"),
            "session-token": secret("session-token"),
        }),
        other => json!({"type": other}),
    })
}

/// A header that is typed replaces the saved one of its name, in whatever case that is spelled.
fn read_headers(form: &Form) -> Result<Map<String, Value>> {
    // The line isn't quoted, since it may be a secret.
    let malformed = || form.blame("headers", Error::invalid("Write each header on a line, as Name: value"));
    let mut by_lower_case = BTreeMap::new();
    for name in form.values("kept-header") {
        by_lower_case.insert(name.to_ascii_lowercase(), (name.to_owned(), Value::Null));
    }
    for line in form.value("headers").lines().filter(|line| !line.trim().is_empty()) {
        let (name, value) = line.split_once(':').ok_or_else(malformed)?;
        let name = name.trim();
        by_lower_case.insert(name.to_ascii_lowercase(), (name.to_owned(), Value::from(value.trim())));
    }
    Ok(by_lower_case.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::console::address::Url;

    fn form_with(query: &str) -> Form {
        Form::new(Url::home(), String::new(), query.as_bytes()).unwrap()
    }

    #[test]
    fn a_form_that_is_saved_untouched_changes_no_setting_and_keeps_every_secret() {
        for sign_in in [
            json!({"type": "none"}),
            json!({"type": "bearer", "token": "t"}),
            json!({"type": "oauth2", "client-id": "c", "client-secret": "s", "scope": "", "audience": "a",
                   "resource": "r", "token-url": "https://id.example/token/"}),
            json!({"type": "sigv4", "service": "glue", "region": "eu-west-1", "access-key-id": "k",
                   "secret-access-key": "s", "session-token": "t"}),
        ] {
            let saved = json!({"url": "https://catalog.example/api", "warehouse": "w", "prefix": "p",
                               "headers": {"Polaris-Realm": "r"}, "vended-credentials": true, "sign-in": sign_in});
            let saved: CatalogSettings = serde_json::from_value(saved).unwrap();
            let form = CatalogFields::preset(form_with(""), Some(&saved.clone().without_secrets()));
            let mut sent: CatalogSettings =
                serde_json::from_value(CatalogFields::read(&form).unwrap()).unwrap();
            sent.keep_secrets_of(saved.clone());
            assert_eq!(sent, saved);
        }
    }

    #[test]
    fn a_typed_header_replaces_the_saved_one_and_a_malformed_one_is_not_quoted() {
        let form = form_with("kept-header=Realm&kept-header=Other&headers=realm:+a:b%0D%0A%0D%0A");
        assert_eq!(Value::Object(read_headers(&form).unwrap()), json!({"Other": null, "realm": "a:b"}));
        let error = read_headers(&form_with("headers=hunter2")).unwrap_err();
        assert!(!error.message().contains("hunter2"));
    }
}
