//! Our own API, under `/admin/v1`. It has Iceberg's habits, but an unknown field is an error.
//!
//! Each route describes itself for `openapi/sandur.json`. After a change, regenerate that file with
//! `SANDUR_UPDATE_OPENAPI=1 cargo test --test it -- openapi`.

mod adopt;
mod audit;
mod checks;
mod clients;
mod connections;
mod conversions;
mod dropped;
mod events;
mod files;
mod functions;
mod grants;
mod health;
mod imports;
mod inspect;
mod jobs;
mod keys;
mod me;
mod mirrors;
mod optimize;
mod roles;
mod rollback;
mod rows;
mod schedules;
mod search;
mod shortcuts;
mod subscriptions;
mod tables;
mod vacuum;
mod warehouses;

use sandur_catalog::convert::ConversionLog;
use sandur_catalog::mirror::Mirror;
use sandur_catalog::shortcuts::ShortcutSpec;
use sandur_storage::ConnectionSettings;

use super::routes::{Route, delete, get, patch, post, put};

pub(super) fn routes() -> Vec<Route> {
    [
        catalog_routes(),
        files::routes(),
        optimize::routes(),
        vacuum::routes(),
        rollback::routes(),
        adopt::routes(),
        dropped::routes(),
        schedules::routes(),
        inspect::routes(),
        imports::routes(),
        audit::routes(),
        me::routes(),
        search::routes(),
        events::routes(),
        subscriptions::routes(),
        health::routes(),
        tables::routes(),
        checks::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn catalog_routes() -> Vec<Route> {
    const FUNCTION: &str = "/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/functions/{function}";
    const MIRROR: &str = "/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/mirror";
    vec![
        get("/admin/v1/clients", clients::list).about("List the clients").paged().gives::<clients::Clients>(),
        post("/admin/v1/clients", clients::create)
            .about("Create a client; only this answer holds its secret")
            .takes::<clients::NewClient>()
            .gives::<clients::Client>(),
        get("/admin/v1/clients/{name}", clients::show).about("Show a client").gives::<clients::Client>(),
        patch("/admin/v1/clients/{name}", clients::edit)
            .about("Change a client's roles, or whether it is an administrator")
            .takes::<clients::ClientEdit>()
            .gives::<clients::Client>(),
        delete("/admin/v1/clients/{name}", clients::remove).about("Remove a client").gives_nothing(),
        post("/admin/v1/clients/{name}/secret", clients::rotate)
            .about("Give a client a new secret")
            .may_take::<clients::Rotation>()
            .gives::<clients::Client>(),
        get("/admin/v1/clients/{name}/tokens", clients::list_tokens)
            .about("List a client's long-lived tokens")
            .paged()
            .gives::<clients::Tokens>(),
        post("/admin/v1/clients/{name}/tokens", clients::create_token)
            .about("Create a long-lived token; only this answer holds it")
            .takes::<clients::NewToken>()
            .gives::<clients::Token>(),
        delete("/admin/v1/clients/{name}/tokens/{token}", clients::remove_token)
            .about("Revoke a long-lived token")
            .gives_nothing(),
        get("/admin/v1/clients/{name}/keys", keys::list)
            .about("List a client's keys for the gateway")
            .paged()
            .gives::<keys::Keys>(),
        post("/admin/v1/clients/{name}/keys", keys::create)
            .about("Create a key pair for the gateway; only this answer holds its secret")
            .takes::<keys::NewKey>()
            .gives::<keys::Key>(),
        delete("/admin/v1/clients/{name}/keys/{key}", keys::remove).about("Revoke a key").gives_nothing(),
        get("/admin/v1/roles", roles::list).about("List the roles").paged().gives::<roles::Roles>(),
        post("/admin/v1/roles", roles::create)
            .about("Create a role")
            .takes::<roles::Role>()
            .gives::<roles::Role>(),
        put("/admin/v1/roles/{name}", roles::replace)
            .about("Replace the claim values and subjects that hold a role")
            .takes::<roles::Role>()
            .gives::<roles::Role>(),
        delete("/admin/v1/roles/{name}", roles::remove).about("Remove a role").gives_nothing(),
        get("/admin/v1/grants", grants::list)
            .about("List the grants, or those that apply to one object")
            .query::<grants::GrantQuery>()
            .paged()
            .gives::<grants::Grants>(),
        post("/admin/v1/grants", grants::create)
            .about("Give a role a level on an object")
            .takes::<grants::GrantSpec>()
            .gives::<grants::Grant>(),
        delete("/admin/v1/grants/{id}", grants::remove).about("Revoke a grant").gives_nothing(),
        get("/admin/v1/connections", connections::list)
            .about("List the connections, without their secrets")
            .paged()
            .gives::<connections::Connections>(),
        post("/admin/v1/connections", connections::create)
            .about("Test a connection and store it")
            .query::<connections::Saving>()
            .takes::<ConnectionSettings>()
            .gives::<ConnectionSettings>(),
        get("/admin/v1/connections/{name}", connections::show)
            .about("Show a connection, without its secrets")
            .gives::<ConnectionSettings>(),
        put("/admin/v1/connections/{name}", connections::replace)
            .about("Replace a connection's settings, keeping the secrets that are left out")
            .query::<connections::Saving>()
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
        patch("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/shortcut", shortcuts::change_folder)
            .about("Change the options of a folder's shortcut or of a mount")
            .takes::<shortcuts::ShortcutChange>()
            .gives::<ShortcutSpec>(),
        patch(
            "/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/shortcut",
            shortcuts::change_table,
        )
        .about("Change the options of a linked table, also of one in a followed folder")
        .takes::<shortcuts::ShortcutChange>()
        .gives::<ShortcutSpec>(),
        get("/admin/v1/warehouses/{warehouse}/conversions", conversions::list)
            .about("List each table's conversion status, converting nothing")
            .query::<conversions::Filters>()
            .paged()
            .gives::<conversions::Conversions>(),
        post("/admin/v1/warehouses/{warehouse}/conversions", conversions::convert_ahead)
            .about("Convert a table, or a namespace's tables, ahead of use")
            .takes::<conversions::ConvertAhead>()
            .starts_job(),
        get(
            "/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/conversion",
            conversions::show,
        )
        .about("Show a table's conversion log, converting it first if a load would")
        .query::<conversions::LogQuery>()
        .gives::<ConversionLog>()
        .gives_text("text/plain"),
        rows::route(),
        rows::check_route(),
        put(FUNCTION, functions::store)
            .about("Create a function, or replace it")
            .takes::<functions::Function>()
            .gives_nothing(),
        delete(FUNCTION, functions::remove).about("Remove a function").gives_nothing(),
        put(MIRROR, mirrors::start)
            .about("Keep the other format's metadata in a table's folder, and bring it up to date now")
            .may_take::<mirrors::MirrorSettings>()
            .gives::<Mirror>(),
        get(MIRROR, mirrors::show).about("Show how a table's mirror stands").gives::<Mirror>(),
        delete(MIRROR, mirrors::stop).about("Stop a mirror, whose readers then fail").gives_nothing(),
        get("/admin/v1/jobs", jobs::list)
            .about("List the jobs that the caller may see, newest first")
            .query::<jobs::JobQuery>()
            .gives::<jobs::Jobs>(),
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
