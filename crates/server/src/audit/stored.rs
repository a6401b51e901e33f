//! Describes a request for the stored audit log.

use axum::response::Response;
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use sandur_state::access::Caller;
use sandur_state::audit::{AuditKind, AuditObject, AuditOutcome, AuditedAction, AuditedRequest, DataAccess};
use serde_json::Value;

use super::{Audit, GaveCredentials, Subject};

const SIGN_IN_ROUTES: [&str; 4] =
    ["/v1/oauth/tokens", "/oidc/v1/token", "/console/sign-in", "/console/sign-in/callback"];

impl Audit {
    /// For a request that has a line in the log.
    pub(super) fn store(
        &self,
        outcome: AuditOutcome,
        caller: Option<&Caller>,
        detail: Option<Value>,
        response: &Response,
    ) {
        let objects = match response.extensions().get::<Subject>() {
            Some(Subject(object)) => vec![(object.clone(), detail)],
            None => self.objects(detail),
        };
        for (object, detail) in objects {
            let detail = detail.map(|detail| detail.to_string());
            self.log.record(AuditedAction { detail, ..self.action(outcome, caller, object, response) });
        }
    }

    /// For any other request that was served. This is on the path of every load, so a repeat allocates nothing.
    pub(super) fn store_if_data_access(&self, response: &Response) {
        let Some(caller) = self.caller.as_deref() else { return };
        if !response.status().is_success() && response.status() != StatusCode::NOT_MODIFIED {
            return;
        }
        let Some(access) = self.data_access(response) else { return };
        // Decoded, so that other spellings of one name start no sums of their own.
        let path = percent_decode_str(self.uri.path()).decode_utf8_lossy();
        let place = if self.is_for_gateway() { table_in_gateway(&path) } else { Some(&*path) };
        let Some(place) = place else { return };
        let identity = (&caller.id, access, self.address.map(|address| address.ip()), place);
        let action = || self.action(AuditOutcome::Done, Some(caller), self.object_in_path(), response);
        self.log.record_repeated(identity, action);
    }

    /// What the request gives of a table's data if it succeeds.
    fn data_access(&self, response: &Response) -> Option<DataAccess> {
        let is_get = self.method == Method::GET;
        if self.is_for_gateway() {
            return is_get.then_some(DataAccess::Files);
        }
        let route = self.route();
        if self.is_for_console() {
            // A table's first page shows its metadata. Other pages ask the API for what counts as data.
            return (is_get && route.ends_with("/{table}")).then_some(DataAccess::Load);
        }
        let Some((_, under_table)) = route.split_once("/{table}") else {
            return match route {
                "/api/2.1/unity-catalog/tables/{name}" if is_get => Some(DataAccess::Load),
                "/api/2.1/unity-catalog/temporary-table-credentials" => Some(DataAccess::Credentials),
                "/admin/v1/connections/{name}/files/{*path}" if is_get => Some(DataAccess::Files),
                _ => None,
            };
        };
        let gave_credentials = response.extensions().get::<GaveCredentials>().is_some();
        match under_table {
            "" if is_get && gave_credentials => Some(DataAccess::Credentials),
            "" if is_get => Some(DataAccess::Load),
            "/credentials" => Some(DataAccess::Credentials),
            "/sign" => Some(DataAccess::Signatures),
            "/plan" => Some(DataAccess::Plan),
            "/changes" | "/preview" => Some(DataAccess::Rows),
            // Its one parameter asks for a column's maximum.
            "/watermark" if self.uri.query().is_some() => Some(DataAccess::Rows),
            _ => None,
        }
    }

    pub(super) fn is_sign_in(&self) -> bool {
        SIGN_IN_ROUTES.contains(&self.route())
    }

    fn action(
        &self,
        outcome: AuditOutcome,
        caller: Option<&Caller>,
        object: AuditObject,
        response: &Response,
    ) -> AuditedAction {
        let access = self.data_access(response);
        let kind = match access {
            Some(_) => AuditKind::DataAccess,
            None if self.is_sign_in() => AuditKind::SignIn,
            None if self.is_change() => AuditKind::Change,
            None => AuditKind::Read,
        };
        let request = AuditedRequest {
            id: self.request_id.as_ref().map(|id| id.0.to_string()),
            address: self.address.map(|address| address.ip().to_string()),
            method: self.method.to_string(),
            path: self.uri.path().to_owned(),
            status: response.status().as_u16(),
        };
        AuditedAction {
            kind,
            outcome,
            access,
            actor: caller.map(|caller| caller.name.clone()),
            actor_id: caller.map(|caller| caller.id.clone()),
            object,
            request: Some(request),
            detail: None,
        }
    }
}

/// The `/BUCKET/NAMESPACE/TABLE` that a file's path starts with. `None` for a listing.
fn table_in_gateway(path: &str) -> Option<&str> {
    let (end, _) = path.match_indices('/').nth(3)?;
    path.get(..end)
}
