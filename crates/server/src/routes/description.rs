//! What a route says about itself: `post(path, handler).about("…").takes::<Request>().gives::<Answer>()`.

use std::collections::BTreeMap;

use http::StatusCode;
use serde_json::{Map, Value, json};
use utoipa::openapi::path::ParameterIn;
use utoipa::{IntoParams, ToSchema};

use super::Route;
use crate::extract::Paging;

const JSON: &str = "application/json";

/// A body's schema, by media type.
type Content = Map<String, Value>;

/// Schemas by name.
type Schemas = Vec<(String, Value)>;

/// Parameters and schemas are made only for the OpenAPI file, which most servers are never asked for.
#[derive(Default)]
pub struct Description {
    /// The handler's path in this crate.
    handler: &'static str,
    pub(crate) summary: Option<&'static str>,
    pub(crate) parameters: Vec<fn() -> Vec<Value>>,
    pub(crate) request: Content,
    pub(crate) body_is_optional: bool,
    pub(crate) answers: BTreeMap<StatusCode, Content>,
    /// Those that the other fields refer to.
    pub(crate) schemas: Vec<fn() -> Schemas>,
}

impl Description {
    pub fn of<Handler>(_: &Handler) -> Self {
        Self { handler: std::any::type_name::<Handler>(), ..Self::default() }
    }

    /// The names of the handler's module and function, which group and identify the operation.
    pub(crate) fn topic_and_handler(&self) -> (&'static str, &'static str) {
        let mut names = self.handler.rsplit("::");
        let handler = names.next().unwrap_or_default();
        (names.next().unwrap_or_default(), handler)
    }

    pub(crate) fn content<T: ToSchema>(&mut self, media_type: &str) -> Content {
        self.schemas.push(schemas_of::<T>);
        reference(media_type, &T::name())
    }
}

fn schemas_of<T: ToSchema>() -> Schemas {
    let mut schemas = vec![(T::name().into_owned(), T::schema())];
    T::schemas(&mut schemas);
    schemas.into_iter().map(|(name, schema)| (name, json!(schema))).collect()
}

fn parameters_of<T: IntoParams>() -> Vec<Value> {
    T::into_params(|| Some(ParameterIn::Query)).iter().map(|parameter| json!(parameter)).collect()
}

fn reference(media_type: &str, name: &str) -> Content {
    content(media_type, json!({"$ref": format!("#/components/schemas/{name}")}))
}

fn content(media_type: &str, schema: Value) -> Content {
    Map::from_iter([(media_type.to_owned(), json!({"schema": schema}))])
}

fn any_bytes(media_type: &str) -> Content {
    content(media_type, json!({"type": "string", "format": "binary"}))
}

/// A type that is named here must be a struct or enum, not a bare `Vec` or `Option`.
impl Route {
    /// One line that says what the route does.
    pub fn about(mut self, summary: &'static str) -> Self {
        self.description.summary = Some(summary);
        self
    }

    pub fn query<T: IntoParams>(mut self) -> Self {
        self.description.parameters.push(parameters_of::<T>);
        self
    }

    pub fn paged(self) -> Self {
        self.query::<Paging>()
    }

    pub fn takes<T: ToSchema>(self) -> Self {
        self.takes_as::<T>(JSON)
    }

    /// For a body that can be left out.
    pub fn may_take<T: ToSchema>(mut self) -> Self {
        self.description.body_is_optional = true;
        self.takes::<T>()
    }

    pub fn takes_as<T: ToSchema>(mut self, media_type: &str) -> Self {
        let content = self.description.content::<T>(media_type);
        self.description.request.extend(content);
        self
    }

    /// 200 with JSON.
    pub fn gives<T: ToSchema>(self) -> Self {
        self.answers::<T>(StatusCode::OK)
    }

    pub fn answers<T: ToSchema>(mut self, status: StatusCode) -> Self {
        let content = self.description.content::<T>(JSON);
        self.answer(status, content)
    }

    /// 200 with something other than JSON.
    pub fn gives_text(self, media_type: &str) -> Self {
        self.answer(StatusCode::OK, content(media_type, json!({"type": "string"})))
    }

    /// A body of any type, which may be empty.
    pub fn takes_bytes(mut self) -> Self {
        self.description.body_is_optional = true;
        self.description.request.extend(any_bytes("application/octet-stream"));
        self
    }

    /// A file of any type, whole or in part.
    pub fn gives_bytes(self) -> Self {
        self.answer(StatusCode::OK, any_bytes("*/*")).answer(StatusCode::PARTIAL_CONTENT, any_bytes("*/*"))
    }

    pub fn gives_nothing(self) -> Self {
        self.answer(StatusCode::NO_CONTENT, Content::new())
    }

    fn answer(mut self, status: StatusCode, content: Content) -> Self {
        self.description.answers.entry(status).or_default().extend(content);
        self
    }
}
