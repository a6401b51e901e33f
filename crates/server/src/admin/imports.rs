//! Imports: their settings, browsing, reviews, and the jobs that run and refresh them.

use axum::Json;
use axum::response::Response;
use http::StatusCode;
use sandur_catalog::PageRequest;
use sandur_catalog::remote::Listing;
use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};
use sandur_operations::import::{
    Detachment, ImportDetails, ImportSpec, Removal, Review, ReviewRequest, RunRequest,
};
use sandur_state::access::Call;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::jobs::{Waiting, started};
use crate::App;
use crate::extract::{Body, InWarehouse, Named, Query};
use crate::routes::{Route, delete, get, post, put};

macro_rules! imports {
    ($rest:literal) => {
        concat!("/admin/v1/warehouses/{warehouse}/imports", $rest)
    };
}

pub(super) fn routes() -> Vec<Route> {
    vec![
        get(imports!(""), list).about("List a warehouse's imports").paged().gives::<Imports>(),
        post(imports!(""), create)
            .about("Test an import's catalog, if it has one, and store the import")
            .takes::<ImportSpec>()
            .gives::<ImportSpec>(),
        get(imports!("/{name}"), show)
            .about("Show an import, its tables and its last run, without its secrets")
            .gives::<ImportDetails>(),
        put(imports!("/{name}"), replace)
            .about("Replace an import's settings, keeping its tables and the secrets that are left out")
            .takes::<ImportSpec>()
            .gives::<ImportSpec>(),
        delete(imports!("/{name}"), remove).about("Delete an import, keeping its copies").gives_nothing(),
        get(imports!("/{name}/namespaces"), namespaces)
            .about("List a page of the remote catalog's namespaces")
            .query::<Parent>()
            .query::<Browsing>()
            .gives::<RemoteNamespaces>(),
        get(imports!("/{name}/namespaces/{namespace}/tables"), tables)
            .about("List a page of a remote namespace's tables")
            .query::<Browsing>()
            .gives::<RemoteTables>(),
        post(imports!("/{name}/review"), review)
            .about("Say what importing some tables would give, from their metadata alone")
            .takes::<ReviewRequest>()
            .gives::<Review>(),
        get(imports!("/{name}/review"), show_review)
            .about("Show a review that the caller made")
            .query::<OfReview>()
            .gives::<Review>(),
        post(imports!("/{name}/run"), run)
            .about("Copy, link or register the tables of a review, all or none")
            .takes::<RunRequest>()
            .starts_job(),
        post(imports!("/{name}/refresh"), refresh)
            .about("Replace the copies whose sources moved")
            .starts_job(),
        post(imports!("/{name}/detach"), detach)
            .about("Keep some of an import's tables, but stop refreshing them")
            .takes::<Detachment>()
            .gives_nothing(),
        post(imports!("/{name}/remove"), remove_tables)
            .about("Drop some of an import's tables")
            .takes::<Removal>()
            .gives_nothing(),
    ]
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Imports {
    imports: Vec<ImportDetails>,
    next_page_token: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct OfReview {
    /// Its `review-id`.
    id: String,
}

#[derive(Deserialize, IntoParams)]
struct Parent {
    /// A namespace, with `%1F` between its levels. Without it, the top level is listed.
    parent: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct Browsing {
    /// The `next-page-token` of the page before.
    page_token: Option<String>,
    /// 1,000 by default, and at most 10,000.
    #[param(minimum = 1)]
    page_size: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RemoteNamespaces {
    namespaces: Vec<Vec<String>>,
    next_page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RemoteTables {
    /// Each `{namespace, name}`, as a review takes it.
    #[schema(value_type = Vec<Object>)]
    identifiers: Vec<Identifier>,
    next_page_token: Option<String>,
}

async fn list(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    page: PageRequest,
) -> Result<Json<Imports>> {
    let page = app.imports.list(&call, &warehouse, &page).await?;
    Ok(Json(Imports { imports: page.items, next_page_token: page.next_token }))
}

async fn create(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Body(spec): Body<ImportSpec>,
) -> Result<Json<ImportSpec>> {
    app.once(&call, app.imports.create(&call, &warehouse, spec)).await.map(Json)
}

async fn show(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
) -> Result<Json<ImportDetails>> {
    app.imports.show(&call, &warehouse, &name).await.map(Json)
}

async fn replace(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    Body(spec): Body<ImportSpec>,
) -> Result<Json<ImportSpec>> {
    app.once(&call, app.imports.replace(&call, &warehouse, &name, spec)).await.map(Json)
}

async fn remove(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
) -> Result<StatusCode> {
    app.once(&call, app.imports.delete(&call, &warehouse, &name)).await.map(|()| StatusCode::NO_CONTENT)
}

async fn namespaces(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    Query(Parent { parent }): Query<Parent>,
    Query(page): Query<Browsing>,
) -> Result<Json<RemoteNamespaces>> {
    let parent =
        parent.filter(|path| !path.is_empty()).map(|path| NamespaceName::from_path(&path)).transpose()?;
    let listing = Listing::Namespaces(parent.as_ref());
    let token = page.page_token.as_deref();
    let page = app.imports.browse(&call, (&warehouse, &name), listing, token, page.page_size).await?;
    let above = parent.as_ref().map(NamespaceName::levels).unwrap_or_default();
    let namespaces = page.names.into_iter().map(|level| [above, &[level]].concat()).collect();
    Ok(Json(RemoteNamespaces { namespaces, next_page_token: page.next_token }))
}

async fn tables(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    namespace: NamespaceName,
    Query(page): Query<Browsing>,
) -> Result<Json<RemoteTables>> {
    let listing = Listing::Tables(&namespace);
    let token = page.page_token.as_deref();
    let page = app.imports.browse(&call, (&warehouse, &name), listing, token, page.page_size).await?;
    let identifiers = page.names.into_iter().map(|name| Identifier { namespace: namespace.clone(), name });
    Ok(Json(RemoteTables { identifiers: identifiers.collect(), next_page_token: page.next_token }))
}

async fn review(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    Body(request): Body<ReviewRequest>,
) -> Result<Json<Review>> {
    app.once(&call, app.imports.review(&call, &warehouse, &name, request)).await.map(Json)
}

async fn show_review(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    Query(review): Query<OfReview>,
) -> Result<Json<Review>> {
    app.imports.show_review(&call, &warehouse, &name, review.id.parse()?).await.map(Json)
}

async fn run(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    Query(waiting): Query<Waiting>,
    Body(request): Body<RunRequest>,
) -> Result<Response> {
    let job = app.once(&call, app.imports.start_run(&call, &warehouse, &name, request)).await?;
    started(&app, &call, job, &waiting).await
}

async fn refresh(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    Query(waiting): Query<Waiting>,
) -> Result<Response> {
    let job = app.once(&call, app.imports.start_refresh(&call, &warehouse, &name)).await?;
    started(&app, &call, job, &waiting).await
}

async fn detach(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    Body(request): Body<Detachment>,
) -> Result<StatusCode> {
    app.once(&call, app.imports.detach(&call, &warehouse, &name, request))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

async fn remove_tables(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    Body(request): Body<Removal>,
) -> Result<StatusCode> {
    app.once(&call, app.imports.remove(&call, &warehouse, &name, request))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}
