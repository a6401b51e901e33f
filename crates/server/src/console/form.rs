//! A form's fields, as they were sent and as they are shown again.
//!
//! A form has one address, with a GET handler that shows it and a POST handler that ends in [`Form::answer`]. The
//! macros in `forms.html` take each field's value from here, so what was typed is kept after an error.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::OnceLock;

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::access::ExpectedEntry;

use super::address::Url;
use super::forgery::{SentToken, new_token};
use super::page::Page;
use super::parts::Failure;
use super::visit::Visit;
use crate::error::ApiError;
use crate::gate::Content;
use crate::handler::RouterState;

const MAX_FIELDS: usize = 20_000;
/// That of `forms::confirm`.
const CONFIRMATION_FIELD: &str = "confirmation";
/// `forms::confirm` keeps it. Any other form does so with `forms::keep`.
const OBJECT_ID_FIELD: &str = "object-id";

/// The fields are those of the body or, without one, those of the query.
pub(crate) struct Form {
    pub action: Url,
    pub token: String,
    pub failure: Option<Failure>,
    fields: Vec<(String, String)>,
    sent_token: Option<String>,
    request_id: String,
    /// The field that the failure is about.
    blamed: OnceLock<String>,
}

impl FromRequestParts<RouterState> for Form {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &RouterState) -> Result<Self, ApiError> {
        let visit = Visit::of(parts)?;
        let encoded = match parts.extensions.get::<Content>() {
            Some(Content(body)) if !body.is_empty() => &body[..],
            _ => parts.uri.query().unwrap_or_default().as_bytes(),
        };
        let token = new_token(&visit).map_err(ApiError)?;
        Ok(Self {
            sent_token: parts.extensions.get::<SentToken>().map(|sent| sent.0.clone()),
            request_id: visit.request_id.to_string(),
            ..Self::new(visit.here.clone(), token, encoded).map_err(ApiError)?
        })
    }
}

impl Form {
    pub(super) fn new(action: Url, token: String, encoded: &[u8]) -> Result<Self> {
        let pairs = url::form_urlencoded::parse(encoded).take(MAX_FIELDS + 1);
        // A browser sends each line break of a text area as CR LF.
        let fields: Vec<_> =
            pairs.map(|(name, value)| (name.into_owned(), value.replace("\r\n", "\n"))).collect();
        if fields.len() > MAX_FIELDS {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("A form can't have more than {MAX_FIELDS} fields"),
            ));
        }
        Ok(Self {
            action,
            token,
            failure: None,
            fields,
            sent_token: None,
            request_id: String::new(),
            blamed: OnceLock::new(),
        })
    }

    /// What a field holds when the form is first shown. For a repeated field, see [`Self::preset_all`].
    pub fn preset(self, name: &str, value: impl Display) -> Self {
        self.preset_all(name, [value])
    }

    pub fn preset_all(mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        if self.sent_token.is_none() && self.values(name).is_empty() {
            self.fields.extend(values.into_iter().map(|value| (name.to_owned(), value.to_string())));
        }
        self
    }

    /// For a choice that the person must make, and that no link may make for them.
    pub fn ignore_query(mut self, name: &str) -> Self {
        if self.sent_token.is_none() {
            self.fields.retain(|(other, _)| other != name);
        }
        self
    }

    /// Exactly as it was sent. Empty if it wasn't.
    pub fn value(&self, name: &str) -> &str {
        self.fields.iter().find(|(other, _)| other == name).map_or("", |(_, value)| value.as_str())
    }

    /// Those of a repeated field, such as checkboxes with one name.
    pub fn values(&self, name: &str) -> Vec<&str> {
        self.fields.iter().filter(|(other, _)| other == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn has(&self, name: &str, value: &str) -> bool {
        self.fields.iter().any(|(other, held)| other == name && held == value)
    }

    pub fn is_checked(&self, name: &str) -> bool {
        !self.value(name).is_empty()
    }

    /// Without the spaces around it. `None` if nothing else is there.
    pub fn optional(&self, name: &str) -> Option<&str> {
        Some(self.value(name).trim()).filter(|text| !text.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.optional(name).ok_or_else(|| self.blame(name, Error::invalid("A required field is empty")))
    }

    /// An integer, which may be typed with its digits in groups.
    pub fn integer<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.optional(name) else { return Ok(None) };
        // `1,5` may be meant as a fraction.
        let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
        let number = if is_grouped { text.replace(',', "").parse::<T>().ok() } else { None };
        let refusal = || self.blame(name, Error::invalid("Expected a whole number within the field's range"));
        number.map(Some).ok_or_else(refusal)
    }

    /// Fails unless `name` was typed, as `forms::confirm` asks.
    pub fn confirm(&self, name: &str) -> Result<()> {
        if self.value(CONFIRMATION_FIELD).trim() == name.trim() {
            return Ok(());
        }
        Err(self.blame(
            CONFIRMATION_FIELD,
            Error::invalid(format!("Type {name} to confirm. Nothing was changed")),
        ))
    }

    /// Has the form remember which object it was opened for. Its address has only the name, which another may take.
    pub fn tie(self, id: impl Display) -> Self {
        self.tie_all([id])
    }

    pub fn tie_all(self, ids: impl IntoIterator<Item = impl Display>) -> Self {
        self.preset_all(OBJECT_ID_FIELD, ids)
    }

    /// Return this error as it is. The form must not be shown again, since it would then describe the other object.
    pub fn check_tie(&self, id: impl Display, name: impl Display) -> Result<()> {
        if self.has(OBJECT_ID_FIELD, &id.to_string()) {
            Ok(())
        } else {
            Err(ExpectedEntry::name_reused(name))
        }
    }

    /// Has the error shown at this field too, if it becomes the form's.
    pub fn blame(&self, name: &str, error: Error) -> Error {
        self.blamed.get_or_init(|| name.to_owned());
        error
    }

    /// Empty unless the form's failure is about this field.
    pub fn error_at(&self, name: &str) -> &str {
        match (&self.failure, self.blamed.get()) {
            (Some(failure), Some(blamed)) if blamed == name => failure.message(),
            _ => "",
        }
    }

    /// Has the form show this error.
    pub fn fail(&mut self, error: Error) {
        self.failure = Some(Failure::new(error, &self.request_id).at_field_if(self.blamed.get().is_some()));
    }

    /// Answers with the `outcome` of the change. If that failed, `show` makes the form's page again.
    pub async fn answer<Done, Shown>(
        mut self,
        outcome: Result<Done>,
        show: impl FnOnce(Self) -> Shown,
    ) -> Result<Response>
    where
        Done: IntoResponse,
        Shown: Future<Output = Result<Page>>,
    {
        let error = match outcome.map(IntoResponse::into_response) {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        // The change may have been made, so sending the same again must count as a repeat.
        if error.is_transient()
            && let Some(token) = &self.sent_token
        {
            self.token.clone_from(token);
        }
        self.fail(error.clone());
        Ok(show(self).await?.failed(error).into_response())
    }
}
