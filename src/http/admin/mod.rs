//! Our own API, under `/admin/v1`. It has Iceberg's habits, but an unknown field is an error.

mod clients;
mod connections;
mod conversions;
mod grants;
mod jobs;
mod roles;
mod shortcuts;
mod warehouses;

use super::routes::{Route, delete, get, patch, post, put};

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/admin/v1/clients", clients::list),
        post("/admin/v1/clients", clients::create),
        get("/admin/v1/clients/{name}", clients::show),
        patch("/admin/v1/clients/{name}", clients::edit),
        delete("/admin/v1/clients/{name}", clients::remove),
        post("/admin/v1/clients/{name}/secret", clients::rotate),
        get("/admin/v1/clients/{name}/tokens", clients::list_tokens),
        post("/admin/v1/clients/{name}/tokens", clients::create_token),
        delete("/admin/v1/clients/{name}/tokens/{token}", clients::remove_token),
        get("/admin/v1/roles", roles::list),
        post("/admin/v1/roles", roles::create),
        delete("/admin/v1/roles/{name}", roles::remove),
        get("/admin/v1/grants", grants::list),
        post("/admin/v1/grants", grants::create),
        delete("/admin/v1/grants/{id}", grants::remove),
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
