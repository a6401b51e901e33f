//! Our own API, under `/admin/v1`. It has Iceberg's habits, but an unknown field is an error.

mod connections;
mod conversions;
mod jobs;
mod shortcuts;
mod warehouses;

use super::routes::{Route, delete, get, post, put};

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/admin/v1/connections", connections::list),
        post("/admin/v1/connections", connections::create),
        get("/admin/v1/connections/{name}", connections::show),
        put("/admin/v1/connections/{name}", connections::replace),
        delete("/admin/v1/connections/{name}", connections::remove),
        get("/admin/v1/warehouses", warehouses::list),
        post("/admin/v1/warehouses", warehouses::create),
        get("/admin/v1/warehouses/{warehouse}", warehouses::show),
        delete("/admin/v1/warehouses/{warehouse}", warehouses::remove),
        get("/admin/v1/warehouses/{warehouse}/shortcuts", shortcuts::list),
        post("/admin/v1/warehouses/{warehouse}/shortcuts", shortcuts::create),
        get("/admin/v1/warehouses/{warehouse}/conversions", conversions::list),
        post("/admin/v1/warehouses/{warehouse}/conversions", conversions::convert_ahead),
        get(
            "/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/conversion",
            conversions::show,
        ),
        get("/admin/v1/jobs/{id}", jobs::show),
        delete("/admin/v1/jobs/{id}", jobs::cancel),
    ]
}
