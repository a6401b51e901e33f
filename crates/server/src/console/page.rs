//! What a handler answers with. The layout is added afterwards, so a template holds only its page's own content.

use std::fmt::Display;

use askama::Template;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName};

use super::address::Url;
use super::assets::Asset;
use super::parts::Link;
use crate::error::ApiError;

/// A notice travels in a cookie.
const MAX_NOTICE_BYTES: usize = 600;

/// Asked for as a fragment, it is its content alone.
#[derive(Clone)]
pub(crate) struct Page {
    pub(super) title: String,
    pub(super) html: String,
    pub(super) trail: Trail,
    pub(super) assets: Vec<Asset>,
    pub(super) is_live: bool,
    error: Option<Error>,
}

impl Page {
    /// `title` is for the browser's tab and the last breadcrumb.
    pub fn new(title: impl Display, content: &impl Template) -> Result<Self> {
        Ok(Self {
            title: title.to_string(),
            html: content.render().map_err(Error::internal)?,
            trail: Trail::default(),
            assets: Vec::new(),
            is_live: false,
            error: None,
        })
    }

    pub fn under(self, trail: Trail) -> Self {
        Self { trail, ..self }
    }

    /// Adds a stylesheet or a module of the screen's own.
    pub fn with_asset(mut self, asset: Asset) -> Self {
        self.assets.push(asset);
        self
    }

    /// The browser loads the content again every second, for as long as the answers are live.
    pub fn live_if(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }

    /// For content that shows an error: the status, the log and the audit log go by it.
    pub fn failed(self, error: Error) -> Self {
        Self { error: Some(error), ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(mut self) -> Response {
        let mut response =
            self.error.take().map(ApiError).map(IntoResponse::into_response).unwrap_or_default();
        response.extensions_mut().insert(self);
        response
    }
}

/// The breadcrumbs above a page.
#[derive(Clone, Default)]
pub(crate) struct Trail(pub(super) Vec<Link>);

impl Trail {
    pub fn start(label: impl Display, url: Url) -> Self {
        Self::default().then(label, url)
    }

    pub fn then(mut self, label: impl Display, url: Url) -> Self {
        self.0.push(Link::new(label, url));
        self
    }

    /// Down to and including the namespace, or else the warehouse.
    pub fn of(warehouse: &str, namespace: Option<&NamespaceName>) -> Self {
        let root = Url::warehouse(warehouse);
        let mut trail = Self::start(warehouse, root.clone());
        for level in namespace.into_iter().flat_map(NamespaceName::prefixes) {
            trail = trail.then(level.last_level(), root.namespace(&level));
        }
        trail
    }

    /// Down to and including the table.
    pub fn of_table(warehouse: &str, table: &Identifier) -> Self {
        Self::of(warehouse, Some(&table.namespace)).then(&table.name, Url::warehouse(warehouse).table(table))
    }
}

/// The answer to a form that has had its effect.
pub(crate) struct Redirect {
    to: Url,
    notice: Option<Notice>,
}

/// In a response's extensions, until it is put in a cookie.
#[derive(Clone)]
pub(super) struct Notice(pub String);

impl Redirect {
    pub fn to(to: Url) -> Self {
        Self { to, notice: None }
    }

    /// What the next page says, once.
    pub fn notice(self, text: impl Display) -> Self {
        let mut text = text.to_string();
        if text.len() > MAX_NOTICE_BYTES {
            text.truncate(text.floor_char_boundary(MAX_NOTICE_BYTES));
            text.push('…');
        }
        Self { notice: Some(Notice(text)), ..self }
    }
}

impl IntoResponse for Redirect {
    fn into_response(self) -> Response {
        let mut response = (StatusCode::SEE_OTHER, [(header::LOCATION, self.to.location())]).into_response();
        if let Some(notice) = self.notice {
            response.extensions_mut().insert(notice);
        }
        response
    }
}
