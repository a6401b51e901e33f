//! Secrets from files, for every command.

use clap::{Arg, Command};
use sandur_core::error::Result;
use sandur_core::secret_files::{self, STORE_VARIABLES};
use sandur_storage::Location;

const SERVER_VARIABLES: [&str; 5] = [
    "SANDUR_ADMIN_SECRET",
    "SANDUR_SECRET_KEY",
    "SANDUR_DATABASE_URL",
    "SANDUR_OIDC_CLIENT_SECRET",
    "OTEL_EXPORTER_OTLP_HEADERS",
];

/// Gives each secret flag of the subcommand `name` the value in its variable's file. A flag is secret if it has
/// `hide_env_values`.
pub(super) fn read_into_flags(mut command: Command, name: &str) -> Result<Command> {
    let Some(subcommand) = command.find_subcommand_mut(name) else { return Ok(command) };
    let secret_flags = subcommand.get_arguments().filter(|flag| flag.is_hide_env_values_set());
    let variables: Vec<_> = secret_flags.filter_map(Arg::get_env).map(ToOwned::to_owned).collect();
    for variable in variables {
        let Some(secret) = secret_files::read(&variable.to_string_lossy())? else { continue };
        let value: &'static str = secret.expose().to_owned().leak();
        *subcommand = std::mem::take(subcommand).mut_args(|flag| {
            if flag.get_env() != Some(variable.as_os_str()) {
                return flag;
            }
            // An empty variable would win over the default.
            flag.env(None::<&'static str>).default_value(value).hide_default_value(true).required(false)
        });
    }
    Ok(command)
}

/// Stores read their files when a connection is opened, which may be long after the start.
pub(super) fn check_store_files() -> Result<()> {
    STORE_VARIABLES.into_iter().try_for_each(|name| secret_files::read(name).map(drop))
}

/// The files that hold the server's secrets, which no connection may reach. A pipe has no location.
pub(super) fn files() -> impl Iterator<Item = Location> {
    let paths = SERVER_VARIABLES.into_iter().chain(STORE_VARIABLES).filter_map(secret_files::path);
    paths.filter_map(|path| Location::from_local_path(&path).ok())
}
