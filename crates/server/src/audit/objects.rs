//! Which objects a request names, in its path or in its body.
//!
//! The route decides which fields of a body count. Iceberg's routes ignore unknown fields, so a caller could
//! otherwise have a change filed under another object.

use percent_encoding::percent_decode_str;
use sandur_catalog::gateway_paths::{parse_namespace, unescape};
use sandur_core::names::{NamespaceName, check_name};
use sandur_state::audit::AuditObject;
use serde::Deserialize;
use serde_json::Value;

use super::Audit;
use crate::extract::{GATEWAY_SUFFIX, find_segment};
use crate::unity::names::{parse_full_schema, parse_full_table};

impl Audit {
    /// At least one. Each comes with the part of `detail` that is about it.
    pub(super) fn objects(&self, detail: Option<Value>) -> Vec<(AuditObject, Option<Value>)> {
        let Some(detail) = detail else { return vec![(self.object_in_path(), None)] };
        let named = |identifier: &Value| self.with_entry(identifier);
        let both = |sides: [&str; 2]| sides.map(|side| (named(&detail[side]), Some(detail.clone())));
        let mut objects = Vec::new();
        match self.last_of_route() {
            "commit" => objects.extend(items(&detail["tables"]).iter().map(|table| (named(table), None))),
            "shortcuts" => {
                objects.extend(items(&detail).iter().map(|link| (named(link), Some(link.clone()))))
            }
            "rename" => objects.extend(both(["source", "destination"])),
            "comparisons" => objects.extend(both(["source", "target"])),
            _ => {}
        }
        objects.dedup();
        if objects.is_empty() {
            objects.push((self.object_in_body(&detail), Some(detail)));
        }
        objects
    }

    pub(super) fn object_in_path(&self) -> AuditObject {
        if self.is_for_gateway() {
            return object_in_gateway(&percent_decode_str(self.uri.path()).decode_utf8_lossy());
        }
        if let Some(object) = self.segment(&["{name}"]).and_then(|name| self.object_named(&name)) {
            return object;
        }
        let warehouse = self.segment(&["{prefix}", "{warehouse}"]);
        AuditObject {
            warehouse: warehouse.and_then(|name| valid(name.trim_end_matches(GATEWAY_SUFFIX))),
            namespace: self.segment(&["{namespace}"]).and_then(|path| NamespaceName::from_path(&path).ok()),
            table: self.segment(&["{table}"]).and_then(|name| valid(&name)),
            view: self.segment(&["{view}"]).and_then(|name| valid(&name)),
            ..AuditObject::default()
        }
    }

    /// What `name` stands for in a route outside any warehouse, such as `/admin/v1/clients`.
    fn object_named(&self, name: &str) -> Option<AuditObject> {
        let route = self.route();
        let mut object = AuditObject::default();
        match route.split_once("/{name}").map_or(route, |(collection, _)| collection) {
            "/admin/v1/clients" | "/console/clients" => object.client = valid(name),
            "/admin/v1/roles" | "/console/roles" => object.role = valid(name),
            "/admin/v1/connections" | "/console/connections" => object.connection = valid(name),
            "/admin/v1/warehouses" => object.warehouse = valid(name),
            "/api/2.1/unity-catalog/catalogs" => object.warehouse = valid(&unescape(name)?),
            "/api/2.1/unity-catalog/schemas" => {
                let (warehouse, namespace) = parse_full_schema(name).ok()?;
                object.warehouse = valid(&warehouse);
                object.namespace = Some(namespace);
            }
            "/api/2.1/unity-catalog/tables" => {
                let (warehouse, table) = parse_full_table(name).ok()?;
                object.warehouse = valid(&warehouse);
                object.namespace = Some(table.namespace);
                object.table = Some(table.name);
            }
            _ => return None,
        }
        Some(object)
    }

    /// The path's object, or one inside it that the body names.
    fn object_in_body(&self, detail: &Value) -> AuditObject {
        let text = |field: &str| detail[field].as_str().and_then(valid);
        let in_path = self.object_in_path();
        match self.last_of_route() {
            _ if self.is_sign_in() => AuditObject { client: text("client"), ..in_path },
            _ if self.route().starts_with("/admin/v1/grants") => AuditObject {
                warehouse: text("warehouse"),
                namespace: namespace_in(detail),
                table: text("table"),
                view: text("view"),
                connection: text("connection"),
                ..in_path
            },
            "" => match detail["prefix"].as_str() {
                Some(prefix) if self.is_for_gateway() && in_path.namespace.is_none() => {
                    object_in_gateway(&format!("/{}/{prefix}", in_path.warehouse.unwrap_or_default()))
                }
                _ => in_path,
            },
            "clients" | "roles" | "connections" | "warehouses" => {
                text("name").and_then(|name| self.object_named(&name)).unwrap_or(in_path)
            }
            "namespaces" | "schedules" | "conversions" | "run" => {
                AuditObject { namespace: namespace_in(detail), ..in_path }
            }
            "tables" | "register" => AuditObject { table: text("name"), ..in_path },
            "views" | "register-view" => AuditObject { view: text("name"), ..in_path },
            "shortcuts" => self.with_entry(detail),
            _ => in_path,
        }
    }

    /// The path's warehouse, with the `namespace` and the `name` that `identifier` has.
    fn with_entry(&self, identifier: &Value) -> AuditObject {
        let object = AuditObject { namespace: namespace_in(identifier), ..self.object_in_path() };
        let name = identifier["name"].as_str().and_then(valid);
        if self.route().contains("/views/") {
            AuditObject { view: name, ..object }
        } else {
            AuditObject { table: name, ..object }
        }
    }

    fn segment(&self, names: &[&str]) -> Option<String> {
        find_segment(self.route(), self.uri.path(), names, self.is_from_java)?.ok()
    }

    fn last_of_route(&self) -> &str {
        self.route().rsplit('/').next().unwrap_or_default()
    }
}

/// As much of `/BUCKET/NAMESPACE/TABLE` as `path` starts with.
pub(crate) fn object_in_gateway(path: &str) -> AuditObject {
    let mut segments = path.split('/').skip(1);
    let warehouse = segments.next().and_then(valid);
    let namespace = segments.next().and_then(parse_namespace);
    let table = segments.next().and_then(unescape).and_then(|name| valid(&name));
    AuditObject { warehouse, namespace, table, ..AuditObject::default() }
}

/// `None` for a name that no object can have.
fn valid(name: &str) -> Option<String> {
    check_name("table", name).is_ok().then(|| name.to_owned())
}

fn namespace_in(fields: &Value) -> Option<NamespaceName> {
    NamespaceName::deserialize(&fields["namespace"]).ok()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}
