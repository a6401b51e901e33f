//! Our own API, under `/admin/v1`. It has Iceberg's habits, but an unknown field is an error.
//!
//! Each route describes itself for `openapi/sandur.json`. After a change, regenerate that file with
//! `SANDUR_UPDATE_OPENAPI=1 cargo test --test it -- openapi`.

mod clients;
mod connections;
mod conversions;
mod grants;
mod jobs;
mod roles;
mod shortcuts;
mod warehouses;

use super::routes::{Route, delete, get, patch, post, put};
use crate::catalog::convert::ConversionLog;
use crate::storage::ConnectionSettings;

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
        get("/admin/v1/connections", connections::list)
            .about("List the connections, without their secrets")
            .paged()
            .gives::<connections::Connections>(),
        post("/admin/v1/connections", connections::create)
            .about("Test a connection and store it")
            .takes::<ConnectionSettings>()
            .gives::<ConnectionSettings>(),
        get("/admin/v1/connections/{name}", connections::show)
            .about("Show a connection, without its secrets")
            .gives::<ConnectionSettings>(),
        put("/admin/v1/connections/{name}", connections::replace)
            .about("Replace a connection's settings, keeping the secrets that are left out")
            .takes::<ConnectionSettings>()
            .gives::<ConnectionSettings>(),
        delete("/admin/v1/connections/{name}", connections::remove)
            .about("Remove a connection that nothing uses")
            .gives_nothing(),
        get("/admin/v1/warehouses", warehouses::list)
            .about("List the warehouses")
            .paged()
            .gives::<warehouses::Warehouses>(),
        post("/admin/v1/warehouses", warehouses::create)
            .about("Create a warehouse")
            .takes::<warehouses::Warehouse>()
            .gives::<warehouses::Warehouse>(),
        get("/admin/v1/warehouses/{warehouse}", warehouses::show)
            .about("Show a warehouse")
            .gives::<warehouses::Warehouse>(),
        delete("/admin/v1/warehouses/{warehouse}", warehouses::remove)
            .about("Remove an empty warehouse")
            .gives_nothing(),
        get("/admin/v1/warehouses/{warehouse}/shortcuts", shortcuts::list)
            .about("List a warehouse's shortcuts")
            .paged()
            .gives::<shortcuts::Shortcuts>(),
        post("/admin/v1/warehouses/{warehouse}/shortcuts", shortcuts::create)
            .about("Link tables, or folders of tables, that another system writes")
            .takes::<shortcuts::OneOrManyShortcuts>()
            .gives::<shortcuts::OneOrManyShortcuts>(),
        get("/admin/v1/warehouses/{warehouse}/conversions", conversions::list)
            .about("List each table's conversion status, converting nothing")
            .query::<conversions::Filters>()
            .paged()
            .gives::<conversions::Conversions>(),
        post("/admin/v1/warehouses/{warehouse}/conversions", conversions::convert_ahead)
            .about("Convert a namespace's tables ahead of use")
            .takes::<conversions::ConvertAhead>()
            .starts_job(),
        get(
            "/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/conversion",
            conversions::show,
        )
        .about("Show a table's conversion log, converting it first if a load would")
        .query::<conversions::Rendering>()
        .gives::<ConversionLog>()
        .gives_text("text/plain"),
        get("/admin/v1/jobs/{id}", jobs::show)
            .about("Show a job")
            .query::<jobs::Waiting>()
            .gives::<jobs::Job>(),
        delete("/admin/v1/jobs/{id}", jobs::cancel)
            .about("Cancel a job")
            .query::<jobs::Waiting>()
            .gives::<jobs::Job>(),
    ]
}
