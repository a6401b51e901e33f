//! Turns a handler's page, or its error, into what the browser gets.

use askama::Template;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderValue, header};
use sandur_catalog::convert::CONVERSION_RUNNING;
use sandur_catalog::{DEFAULT_WAREHOUSE, PageRequest};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::Warehouse;
use sandur_state::access::{Call, Caller};

use super::address::Url;
use super::assets::{self, Asset};
use super::cookies::Cookie;
use super::forgery::new_token;
use super::icon::Icon;
use super::navigation::{self, Group};
use super::page::{Notice, Page, Redirect};
use super::parts::{Failure, Link};
use super::visit::{FRAGMENT, Visit};
use crate::error::ApiError;

/// The switcher leads to the list of warehouses for any others.
const MAX_SWITCHED_WAREHOUSES: usize = 50;

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    page: &'a Page,
    visit: &'a Visit,
    assets: Vec<Asset>,
    token: String,
    notice: Option<String>,
    /// `None` for someone who isn't signed in.
    sidebar: Option<Sidebar>,
}

struct Sidebar {
    caller: String,
    role: &'static str,
    can_sign_out: bool,
    /// The one that the navigation and the search are about.
    warehouse: Option<String>,
    warehouses: Vec<Link>,
    groups: Vec<Group>,
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    failure: Failure,
}

pub(super) async fn finish(visit: &Visit, mut response: Response) -> Response {
    if let Some(Notice(text)) = response.extensions_mut().remove::<Notice>() {
        visit.cookies.set_sealed(response.headers_mut(), Cookie::Notice, &text);
    }
    let error = response.extensions().get::<Error>().cloned();
    let page = match (response.extensions_mut().remove::<Page>(), &error) {
        (Some(page), _) => Ok(page),
        (None, None) => return response,
        (None, Some(error)) if needs_sign_in(visit, error) => return to_sign_in(visit),
        (None, Some(error)) => error_page(visit, error),
    };
    let (mut head, _) = response.into_parts();
    let html = match page {
        Ok(page) => render(visit, page, error.as_ref(), &mut head.headers).await,
        Err(error) => Err(error),
    };
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    match html {
        Ok(html) => Response::from_parts(head, Body::from(html)),
        Err(error) => ApiError(error).into_response(),
    }
}

/// A fragment gets the 401, and `console.js` then loads its whole page.
fn needs_sign_in(visit: &Visit, error: &Error) -> bool {
    error.kind() == ErrorKind::Unauthenticated && visit.caller.is_err() && !visit.is_fragment
}

fn to_sign_in(visit: &Visit) -> Response {
    let next = visit.here.target();
    let sign_in = Url::at("sign-in");
    let url = if visit.is_read && !next.is_empty() { sign_in.with("next", next) } else { sign_in };
    Redirect::to(url).into_response()
}

fn error_page(visit: &Visit, error: &Error) -> Result<Page> {
    let failure = Failure::new(error.clone(), &visit.request_id);
    let title = failure.title();
    if visit.is_fragment { Page::new(title, &failure) } else { Page::new(title, &ErrorPage { failure }) }
}

async fn render(visit: &Visit, page: Page, error: Option<&Error>, headers: &mut HeaderMap) -> Result<String> {
    let is_converting = visit.is_read && error.and_then(Error::code) == Some(CONVERSION_RUNNING);
    if visit.is_fragment {
        let is_live = is_converting || (visit.is_read && page.is_live);
        headers.insert(FRAGMENT, HeaderValue::from_static(if is_live { "live" } else { "final" }));
        return Ok(page.html);
    }
    if is_converting {
        headers.insert(header::REFRESH, HeaderValue::from_static("2"));
    }
    let cookies = &visit.cookies;
    // Another site's POST comes without the browser's cookie, and must not replace it.
    if visit.is_read && cookies.get(Cookie::Session).is_none() {
        cookies.set(headers, Cookie::Session, visit.secret.expose());
    }
    if cookies.get(Cookie::Notice).is_some() {
        cookies.clear(headers, Cookie::Notice);
    }
    let sidebar = match &visit.caller {
        Ok(caller) => {
            let is_over_rate = error.is_some_and(|error| error.kind() == ErrorKind::TooManyRequests);
            let call = Call::new(caller.clone(), visit.request_id.clone());
            let seen = if is_over_rate { Vec::new() } else { seen_warehouses(visit, &call).await };
            Some(Sidebar::new(visit, caller, &seen))
        }
        Err(_) => None,
    };
    if let Some(current) = sidebar.as_ref().and_then(|sidebar| sidebar.warehouse.as_deref())
        && cookies.get(Cookie::Warehouse).unwrap_or(DEFAULT_WAREHOUSE) != current
    {
        cookies.set(headers, Cookie::Warehouse, current);
    }
    let layout = Layout {
        page: &page,
        visit,
        assets: [&assets::ON_EVERY_PAGE[..], &page.assets[..]].concat(),
        token: new_token(visit)?,
        notice: cookies.get_sealed(Cookie::Notice),
        sidebar,
    };
    layout.render().map_err(Error::internal)
}

/// A page is still worth showing without them.
async fn seen_warehouses(visit: &Visit, call: &Call) -> Vec<Warehouse> {
    let all = PageRequest::default();
    let listed = visit.services.catalog.namespaces.list_warehouses(call, &all).await;
    listed.map(|page| page.items).unwrap_or_default()
}

impl Sidebar {
    fn new(visit: &Visit, caller: &Caller, seen: &[Warehouse]) -> Self {
        let wishes =
            [visit.warehouse.as_deref(), visit.cookies.get(Cookie::Warehouse), Some(DEFAULT_WAREHOUSE)];
        let wished = wishes.into_iter().flatten().find_map(|wish| seen.iter().find(|it| it.name == wish));
        let current = wished.or(seen.first());
        let link = |Warehouse { id, name, .. }: &Warehouse| {
            Link::new(name, Url::warehouse(name)).current_if(current.is_some_and(|it| it.id == *id))
        };
        let role = match caller.is_admin {
            _ if visit.services.no_auth => "Sign-in is off",
            true => "Administrator",
            false => "Signed in",
        };
        Self {
            caller: caller.name.clone(),
            role,
            can_sign_out: !visit.services.no_auth,
            warehouse: current.map(|it| it.name.clone()),
            warehouses: seen.iter().take(MAX_SWITCHED_WAREHOUSES).map(link).collect(),
            groups: navigation::groups(caller, current, &visit.here),
        }
    }

    fn search_url(&self) -> Option<Url> {
        self.warehouse.as_deref().map(|name| Url::warehouse(name).join("search"))
    }
}

impl Layout<'_> {
    /// A tab's title is the same for every table, so the page above it is named too.
    fn window_title(&self) -> String {
        match self.page.trail.0.last() {
            Some(above) => format!("{} · {} · Sandur", self.page.title, above.label),
            None => format!("{} · Sandur", self.page.title),
        }
    }

    fn trail(&self) -> &[Link] {
        &self.page.trail.0
    }

    /// What answers a POST can't be loaded again.
    fn is_live(&self) -> bool {
        self.page.is_live && self.visit.is_read
    }
}
