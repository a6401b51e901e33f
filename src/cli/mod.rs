//! Flags and settings; builds and starts the server.

mod backup;
mod check;
mod data_folder;
mod greeting;
mod move_database;
mod oidc;
mod recover;
mod rotate_key;
mod secrets;
mod serve;
mod stored_catalog;
mod traces;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use sandur_core::error::Result;
use sandur_core::text::OneLine;
use sandur_storage::Location;

/// An Iceberg REST catalog in which a table's format stops mattering.
#[derive(Parser)]
#[command(version, after_help = "To get started: sandur serve --mount lake=PATH/TO/DELTA/TABLES")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs the catalog.
    Serve(Box<serve::Flags>),
    /// Says whether tables convert, with no server and no writes. Exits with 1 if any is refused.
    Check(check::Flags),
    /// Moves the catalog from the embedded database into an empty Postgres database.
    MoveDatabase(move_database::Flags),
    /// Copies the embedded database, its secret key and the data folder's tables. The server can keep running.
    Backup(backup::Flags),
    /// Brings a restored catalog up to what storage holds. Exits with 1 while anything is left to settle.
    Recover(recover::Flags),
    /// Puts all stored secrets under a new secret key.
    RotateKey(rotate_key::Flags),
}

/// Runs the `sandur` command with the arguments of this process.
pub fn run() -> ExitCode {
    let name = std::env::args_os().nth(1).and_then(|name| name.into_string().ok()).unwrap_or_default();
    // `check` keeps 1 for a refused table, and `recover` for an open question.
    let failure = if name == "check" || name == "recover" { ExitCode::from(2) } else { ExitCode::FAILURE };
    parse(&name).and_then(execute).unwrap_or_else(|error| {
        eprintln!("error: {}", OneLine(error.message().replace('\n', " ")));
        failure
    })
}

/// Exits after help, and for arguments that are wrong.
fn parse(name: &str) -> Result<Command> {
    let matches = secrets::read_into_flags(Arguments::command(), name)?.get_matches();
    Ok(Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command)
}

fn execute(command: Command) -> Result<ExitCode> {
    secrets::check_store_files()?;
    let runtime = sandur_core::cpu::foreground_runtime()?;
    let outcome = match command {
        Command::Serve(flags) => runtime.block_on(serve::run(*flags)).map(|()| ExitCode::SUCCESS),
        Command::Check(flags) => runtime.block_on(check::run(flags)),
        Command::Backup(flags) => runtime.block_on(backup::run(flags)).map(|()| ExitCode::SUCCESS),
        Command::Recover(flags) => runtime.block_on(recover::run(flags)),
        Command::RotateKey(flags) => runtime.block_on(rotate_key::run(flags)).map(|()| ExitCode::SUCCESS),
        Command::MoveDatabase(flags) => {
            runtime.block_on(move_database::run(flags)).map(|()| ExitCode::SUCCESS)
        }
    };
    // It ends with the process. Shutting it down would make background work that holds one of its timers panic.
    std::mem::forget(runtime);
    outcome
}

fn is_url(text: &str) -> bool {
    text.contains("://") || text.starts_with("file:")
}

/// A URL, or the path of an existing local folder, which may be relative.
fn existing_location(text: &str) -> Result<Location> {
    if is_url(text) { Location::parse(text) } else { Location::from_local_path(&local_path(text)) }
}

/// Most shells leave the `~` of `NAME=~/folder` and `--flag=~/folder` as it is.
fn local_path(text: &str) -> PathBuf {
    let at_home = text.strip_prefix("~/").zip(std::env::home_dir());
    at_home.map_or_else(|| text.into(), |(rest, home)| home.join(rest))
}
