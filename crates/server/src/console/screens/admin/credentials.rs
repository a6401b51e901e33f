//! A client's long-lived tokens and gateway keys: listing, making and revoking them.

use askama::Template;
use askama::filters::HtmlSafe;
use axum::extract::{FromRequestParts, MatchedPath};
use axum::response::Response;
use http::HeaderMap;
use http::request::Parts;
use sandur_catalog::PageRequest;
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::access::Call;
use sandur_state::{AccessKey, Credential};
use serde_json::json;

use super::clients::{client_trail, client_url};
use super::fields::{blame_if_taken, plain_name};
use super::{Confirmation, NewSecret, styled_page, text_in};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::parts::Pager;
use crate::console::screens::fields::{Field, Fields, Input};
use crate::error::ApiError;
use crate::extract::{CredentialName, GatewayWish, Named};
use crate::handler::RouterState;
use crate::routes::{Route, get, post};

const LIFETIME: Field =
    Field::new("lifetime-seconds", "Lifetime", Input::IN_DAYS, "If empty, it lasts until it is revoked.");

pub(super) fn routes() -> Vec<Route> {
    let mut routes = Vec::new();
    for path in ["/console/clients/{name}/new-token", "/console/clients/{name}/new-key"] {
        routes.extend([get(path, ask_to_create), post(path, create)]);
    }
    for path in ["/console/clients/{name}/tokens/{token}/revoke", "/console/clients/{name}/keys/{key}/revoke"]
    {
        routes.extend([get(path, ask_to_revoke), post(path, revoke)]);
    }
    routes
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CredentialKind {
    Token,
    Key,
}

/// The words and paths that differ between tokens and keys.
struct Terms {
    noun: &'static str,
    heading: &'static str,
    purpose: &'static str,
    collection: &'static str,
    form_path: &'static str,
    page_parameter: &'static str,
}

impl CredentialKind {
    fn terms(self) -> Terms {
        match self {
            Self::Token => Terms {
                noun: "token",
                heading: "Long-lived tokens",
                purpose: "A long-lived token is for a tool that can only send a fixed header. It has the client's \
                          grants.",
                collection: "tokens",
                form_path: "new-token",
                page_parameter: "tokens-after",
            },
            Self::Key => Terms {
                noun: "key",
                heading: "Gateway keys",
                purpose: "A gateway key is an S3 access key, with which Delta readers read what the client may read.",
                collection: "keys",
                form_path: "new-key",
                page_parameter: "keys-after",
            },
        }
    }
}

/// The tokens or the keys of one client, as a route names them. Nothing has been looked up.
struct Collection {
    kind: CredentialKind,
    client: String,
}

impl FromRequestParts<RouterState> for Collection {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self, ApiError> {
        let Named(client) = Named::from_request_parts(parts, state).await?;
        let route = parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str);
        let kind = if route.contains("key") { CredentialKind::Key } else { CredentialKind::Token };
        Ok(Self { kind, client })
    }
}

impl Collection {
    fn api_path(&self) -> ApiPath {
        ApiPath::admin("clients").name(&self.client).join(self.kind.terms().collection)
    }

    async fn read(&self, app: &App, call: &Call, request: &PageRequest) -> Result<sandur_catalog::Page<Row>> {
        if self.kind == CredentialKind::Key {
            let fetch = |after, limit| app.access.keys(call, &self.client, after, limit);
            let keys = request.collect(fetch, |key: &AccessKey| key.name.clone(), |_| true).await?;
            return Ok(keys.map(Row::from));
        }
        let fetch = |after, limit| app.access.tokens(call, &self.client, after, limit);
        let name = |token: &Credential| token.token_name.clone().unwrap_or_default();
        Ok(request.collect(fetch, name, |_| true).await?.map(Row::from))
    }

    async fn id_of(&self, app: &App, call: &Call, name: &str) -> Result<String> {
        let all = self.read(app, call, &PageRequest::default()).await?;
        all.items.into_iter().find(|row| row.name == name).map(|row| row.id).ok_or_else(|| {
            let noun = self.kind.terms().noun;
            Error::new(ErrorKind::NotFound, format!("{} has no {noun} named {name}", self.client))
        })
    }
}

struct Row {
    name: String,
    /// Of a key, its access key id.
    id: String,
    created_ms: i64,
    expires_ms: Option<i64>,
}

impl Row {
    fn has_expired(&self) -> bool {
        self.expires_ms.is_some_and(|time| time <= now_ms())
    }
}

impl From<AccessKey> for Row {
    fn from(key: AccessKey) -> Self {
        Self { name: key.name, id: key.id, created_ms: key.created_at, expires_ms: key.expires_at }
    }
}

impl From<Credential> for Row {
    fn from(token: Credential) -> Self {
        Self {
            name: token.token_name.unwrap_or_default(),
            id: token.id.to_string(),
            created_ms: token.created_at,
            expires_ms: token.expires_at,
        }
    }
}

/// A card of a client's page.
#[derive(Template)]
#[template(path = "admin/credential_list.html")]
pub(super) struct CredentialList {
    terms: Terms,
    has_key_ids: bool,
    new_url: Url,
    collection_url: Url,
    rows: Vec<Row>,
    pager: Pager,
}

impl HtmlSafe for CredentialList {}

impl CredentialList {
    pub async fn read(
        app: &App,
        call: &Call,
        kind: CredentialKind,
        client: &str,
        here: &Url,
    ) -> Result<Self> {
        let terms = kind.terms();
        let pager = Pager::new(here, terms.page_parameter);
        let collection = Collection { kind, client: client.to_owned() };
        let page = collection.read(app, call, &pager.request()?).await?;
        Ok(Self {
            has_key_ids: kind == CredentialKind::Key,
            new_url: client_url(client).join(terms.form_path),
            collection_url: client_url(client).join(terms.collection),
            rows: page.items,
            pager: pager.with_next(page.next_token),
            terms,
        })
    }
}

#[derive(Template)]
#[template(path = "admin/new_credential.html")]
struct NewCredential {
    form: Form,
    title: String,
    purpose: &'static str,
    submit_label: String,
    lifetime: &'static [Field],
    back: Url,
}

async fn ask_to_create(app: App, call: Call, collection: Collection, form: Form) -> Result<Page> {
    // Whoever can't list them gets no form.
    collection.read(&app, &call, &PageRequest::always_paged(None, Some(1))?).await?;
    let Terms { noun, purpose, .. } = collection.kind.terms();
    let content = NewCredential {
        form,
        title: format!("New {noun}"),
        purpose,
        submit_label: format!("Create {noun}"),
        lifetime: &[LIFETIME],
        back: client_url(&collection.client),
    };
    Ok(styled_page(&content.title, &content)?.under(client_trail(&call, &collection.client)))
}

async fn create(
    app: App,
    call: Call,
    api: Api,
    collection: Collection,
    wish: GatewayWish,
    headers: HeaderMap,
    form: Form,
) -> Result<Response> {
    let gateway = app.gateway.url_for(wish.peer, &headers);
    let outcome = try_create(&call, &api, &collection, gateway, &form).await;
    form.answer(outcome, |form| ask_to_create(app, call, collection, form)).await
}

async fn try_create(
    call: &Call,
    api: &Api,
    collection: &Collection,
    gateway: Result<String>,
    form: &Form,
) -> Result<Page> {
    let noun = collection.kind.terms().noun;
    let name = plain_name(form, noun)?;
    let lifetime = LIFETIME.seconds(form)?;
    let created =
        api.post(&collection.api_path(), &json!({"name": name, "lifetime-seconds": lifetime})).await;
    let answer = created.map_err(|error| blame_if_taken(form, error))?;
    let title = format!("Created the {noun} {name}");
    let done = client_url(&collection.client);
    let content = if collection.kind == CredentialKind::Token {
        let usage = "Send it with each request, in the header Authorization: Bearer TOKEN.".to_owned();
        NewSecret {
            title,
            label: "Token",
            secret: text_in(&answer, "token")?,
            settings: Vec::new(),
            usage,
            done,
        }
    } else {
        let mut settings = vec![("Access key id", text_in(&answer, "access-key-id")?)];
        let usage = match gateway {
            Ok(endpoint) => {
                settings.push(("Endpoint", endpoint));
                "A table is at s3://WAREHOUSE/NAMESPACE/TABLE. Use path-style addresses, and any region."
                    .to_owned()
            }
            Err(error) => error.message().to_owned(),
        };
        let secret = text_in(&answer, "secret-access-key")?;
        NewSecret { title, label: "Secret access key", secret, settings, usage, done }
    };
    Ok(styled_page(format!("New {noun}"), &content)?.under(client_trail(call, &collection.client)))
}

async fn ask_to_revoke(
    app: App,
    call: Call,
    collection: Collection,
    CredentialName(name): CredentialName,
    form: Form,
) -> Result<Page> {
    let noun = collection.kind.terms().noun;
    let client = &collection.client;
    let id = collection.id_of(&app, &call, &name).await?;
    let losses = match collection.kind {
        CredentialKind::Token => vec![
            "Programs that send it are refused.",
            "Gateway keys that the client made with it stop working too.",
        ],
        CredentialKind::Key => vec!["Readers that use it are refused, also in the middle of a query."],
    };
    let content = Confirmation {
        form: form.tie(id),
        title: format!("Revoke {noun}"),
        summary: format!("This revokes the {noun} {name} of the client {client}. It can't be undone."),
        losses,
        name_to_type: String::new(),
        back: client_url(client),
    };
    Ok(styled_page(&content.title, &content)?.under(client_trail(&call, client)))
}

async fn revoke(
    app: App,
    call: Call,
    api: Api,
    collection: Collection,
    name: CredentialName,
    form: Form,
) -> Result<Response> {
    form.check_tie(collection.id_of(&app, &call, &name.0).await?, &name.0)?;
    let revoked = api.delete(&collection.api_path().name(&name.0)).await;
    let notice = format!("Revoked the {} {}", collection.kind.terms().noun, name.0);
    let outcome = revoked.map(|_| Redirect::to(client_url(&collection.client)).notice(notice));
    form.answer(outcome, |form| ask_to_revoke(app, call, collection, name, form)).await
}
