//! The settings of `sandur serve`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use sandur_catalog::shortcuts::{DEFAULT_REPAIR_BYTES, MAX_REPAIR_BYTES};
use sandur_core::error::{Error, Result, ensure};
use sandur_core::names::NamespaceName;
use sandur_core::secret::Secret;
use sandur_state::access::DEFAULT_CONSOLE_SECONDS;
use sandur_storage::Location;

use super::log::LogFormat;
use crate::cli::existing_location;
use crate::cli::oidc::OidcFlags;

#[derive(Args)]
#[command(after_help = "Environment only:\n  \
    SANDUR_ADMIN_SECRET  The secret of the client `admin`. Without it the first start makes one and shows it once\n  \
    SANDUR_SECRET_KEY    32 bytes in base64 that protect stored secrets and tokens; the same on all replicas.\n                       \
    Without it one is made in the data folder\n  \
    NAME_FILE            A file that holds one of these, another secret or a store's key, in place of NAME\n  \
    OTEL_*               With OTEL_EXPORTER_OTLP_ENDPOINT, traces are sent there by OTLP over HTTP")]
pub struct Flags {
    /// The address to serve on; the catalog's URL is its root.
    #[arg(long, env = "SANDUR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8181")]
    pub listen: String,
    /// The address of the gateway, the read-only S3 endpoint for Delta readers. By default 127.0.0.1:8182 beside a
    /// catalog on port 8181, and otherwise, or if that is taken, a free port on 127.0.0.1.
    #[arg(long, env = "SANDUR_GATEWAY_LISTEN", value_name = "ADDR")]
    pub gateway_listen: Option<String>,
    /// The gateway's address as clients reach it, such as https://s3.example.com. By default the one that it listens on.
    /// With this flag, the gateway never takes a free port.
    #[arg(long, env = "SANDUR_GATEWAY_URL", value_name = "URL")]
    pub gateway_url: Option<String>,
    /// Turns the gateway off.
    #[arg(long, env = "SANDUR_NO_GATEWAY", value_parser = BoolishValueParser::new())]
    pub no_gateway: bool,
    /// Serves HTTPS on both addresses, with this certificate chain in PEM form. A renewed one is picked up.
    #[arg(long, env = "SANDUR_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form.
    #[arg(long, env = "SANDUR_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The path under which a proxy shows the catalog, such as /catalog. The proxy may strip it or not.
    #[arg(long, env = "SANDUR_PATH_PREFIX", value_name = "PATH")]
    pub path_prefix: Option<String>,
    /// Holds the embedded database, the secret key and the default warehouse.
    #[arg(long, env = "SANDUR_DATA_DIR", value_name = "DIR", default_value = "./sandur-data")]
    pub data_dir: PathBuf,
    /// A postgres:// URL, in place of the embedded database.
    #[arg(long, env = "SANDUR_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub database_url: Option<String>,
    /// How long Postgres may take to answer a statement.
    #[arg(long, env = "SANDUR_DATABASE_TIMEOUT_SECONDS", value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub database_timeout_seconds: u64,
    /// Where the warehouse `default` keeps new tables. Cloud URLs use the usual AWS_*, AZURE_* and GOOGLE_* variables.
    #[arg(long, env = "SANDUR_WAREHOUSE", value_name = "LOCATION")]
    pub warehouse: Option<String>,
    /// Shows a folder of tables as a read-only namespace. Repeat it, or part several with commas.
    #[arg(long, env = "SANDUR_MOUNT", value_name = "NAME=LOCATION")]
    pub mount: Vec<String>,
    /// Lets anyone on this machine do anything. Refused unless the server listens on loopback only.
    #[arg(long, env = "SANDUR_NO_AUTH", value_parser = BoolishValueParser::new())]
    pub no_auth: bool,
    /// Runs no jobs, schedules, mirror polls, webhooks, conversions on linking or committing, checks of health or housekeeping, as while a restored catalog is caught up.
    #[arg(long, env = "SANDUR_NO_BACKGROUND_WORK", value_parser = BoolishValueParser::new())]
    pub no_background_work: bool,
    /// Starts no conversion after linking a table or committing to it. The next load or check of health does.
    #[arg(long, env = "SANDUR_NO_CONVERT_ON_LINK", value_parser = BoolishValueParser::new())]
    pub no_convert_on_link: bool,
    /// How often linked tables, followed folders and connections are checked in the background. 0 turns that off.
    #[arg(long, env = "SANDUR_HEALTH_INTERVAL_SECONDS", value_name = "N", default_value_t = 60)]
    pub health_interval_seconds: u32,
    /// The most linked tables that all replicas together check in a second. One that hasn't changed takes 4 requests.
    #[arg(long, env = "SANDUR_HEALTH_TABLES_PER_SECOND", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub health_tables_per_second: u32,
    /// Private addresses that remote catalogs and webhooks' receivers may have. Repeat it, or part several with commas.
    #[arg(long, env = "SANDUR_ALLOW_OUTBOUND", value_name = "CIDR", value_delimiter = ',')]
    pub allow_outbound: Vec<String>,
    /// Sets a limit on imports, such as data-files=5000000. Repeat it, or part several with commas.
    #[arg(long, env = "SANDUR_IMPORT_LIMIT", value_name = "NAME=N", value_delimiter = ',')]
    pub import_limit: Vec<String>,
    /// How long an access token is valid.
    #[arg(long, env = "SANDUR_TOKEN_LIFETIME_SECONDS", value_name = "N", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..))]
    pub token_lifetime_seconds: u32,
    /// How long a sign-in to the console lasts.
    #[arg(long, env = "SANDUR_CONSOLE_SESSION_SECONDS", value_name = "N", default_value_t = DEFAULT_CONSOLE_SECONDS, value_parser = clap::value_parser!(u32).range(1..))]
    pub console_session_seconds: u32,
    /// Clients connected to each address at once. Further ones wait to be accepted.
    #[arg(long, env = "SANDUR_MAX_CONNECTIONS", value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_connections: u32,
    /// Requests under way at once, half of them for one storage connection. Further ones get 503.
    #[arg(long, env = "SANDUR_MAX_REQUESTS", value_name = "N", default_value = "1024")]
    pub max_requests: NonZeroUsize,
    /// Requests a second from one caller. Further ones get 429.
    #[arg(long, env = "SANDUR_MAX_CALLER_RATE", value_name = "N", default_value = "50000")]
    pub max_caller_rate: NonZeroU32,
    /// Unfinished jobs of one caller. A request for another gets 429.
    #[arg(long, env = "SANDUR_MAX_CALLER_JOBS", value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_caller_jobs: u32,
    /// How long a client may be idle, or keep the server waiting for its request or to take its answer.
    #[arg(long, env = "SANDUR_CLIENT_TIMEOUT_SECONDS", value_name = "N", default_value_t = 75, value_parser = clap::value_parser!(u32).range(1..))]
    pub client_timeout_seconds: u32,
    /// The largest request body.
    #[arg(long, env = "SANDUR_MAX_BODY_BYTES", value_name = "N", default_value_t = 16 << 20)]
    pub max_body_bytes: usize,
    /// The largest body of rows posted to a table. Unpacked, they may take four times as much.
    #[arg(long, env = "SANDUR_MAX_ROWS_BYTES", value_name = "N", default_value_t = 128 << 20)]
    pub max_rows_bytes: usize,
    /// The memory that the server keeps within. By default a container's limit, or else half of the machine's memory.
    #[arg(long, env = "SANDUR_MEMORY_BYTES", value_name = "N", value_parser = clap::value_parser!(u64).range(super::memory::MIN_BYTES..))]
    pub memory_bytes: Option<u64>,
    /// The share of --memory-bytes for the bodies of requests under way, never less than one needs. Further ones get 503.
    #[arg(long, env = "SANDUR_BODY_MEMORY_BYTES", value_name = "N")]
    pub body_memory_bytes: Option<usize>,
    /// The share of --memory-bytes for cached table metadata.
    #[arg(long, env = "SANDUR_CACHE_BYTES", value_name = "N")]
    pub cache_bytes: Option<usize>,
    /// The share of --memory-bytes for the rows of optimize and imports. Change feeds and comparisons get as much again.
    #[arg(long, env = "SANDUR_JOB_MEMORY_BYTES", value_name = "N")]
    pub job_memory_bytes: Option<usize>,
    /// The most data files in one answer of server-side scan planning.
    #[arg(long, env = "SANDUR_PLAN_PAGE_FILES", value_name = "N", default_value = "10000")]
    pub plan_page_files: NonZeroUsize,
    /// How long a load waits for a conversion. Then it gets 503, and the work goes on.
    #[arg(long, env = "SANDUR_CONVERSION_WAIT_SECONDS", value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub conversion_wait_seconds: u64,
    /// The most that one table's stored repairs may take, unless its shortcut sets `repair-bytes`.
    #[arg(long, env = "SANDUR_REPAIR_BYTES", value_name = "N", default_value_t = DEFAULT_REPAIR_BYTES, value_parser = clap::value_parser!(u64).range(..=MAX_REPAIR_BYTES))]
    pub repair_bytes: u64,
    /// How long a generated file outlives the last snapshot that needed it.
    #[arg(long, env = "SANDUR_TRANSLATION_GRACE_SECONDS", value_name = "N", default_value_t = 6 * 3600)]
    pub translation_grace_seconds: u32,
    /// How long a dropped table can be restored, and its purge waits. 0 turns that off.
    #[arg(long, env = "SANDUR_UNDROP_SECONDS", value_name = "N", default_value_t = 7 * 24 * 3600)]
    pub undrop_seconds: u32,
    /// How long the stored audit log keeps a record; at least an hour.
    #[arg(long, env = "SANDUR_AUDIT_RETENTION_SECONDS", value_name = "N", default_value_t = 90 * 24 * 3600, value_parser = clap::value_parser!(u32).range(3600..))]
    pub audit_retention_seconds: u32,
    /// How long an event is kept, and so how long a reader or a webhook's receiver may be away.
    #[arg(long, env = "SANDUR_EVENT_RETENTION_SECONDS", value_name = "N", default_value_t = 7 * 24 * 3600, value_parser = clap::value_parser!(u32).range(1..))]
    pub event_retention_seconds: u32,
    /// What is logged: a level, or a filter such as `info,sandur::http=debug`.
    #[arg(long, env = "SANDUR_LOG", value_name = "FILTER", default_value = "warn,sandur=info,audit=info")]
    pub log: String,
    /// How the log is written, to standard error. By default text on a terminal, and JSON lines elsewhere.
    #[arg(long, env = "SANDUR_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    #[command(flatten)]
    pub oidc: OidcFlags,
}

pub(super) fn secret_variable(name: &str) -> Result<Option<Secret>> {
    sandur_core::secret_files::variable(name)
}

pub(super) fn mounts(given: &[String]) -> Result<Vec<(NamespaceName, Location)>> {
    let mut mounts: Vec<(NamespaceName, Location)> = Vec::new();
    for list in given.iter().filter(|list| !list.is_empty()) {
        // A comma parts mounts only if each part is one, since a folder's name may hold a comma.
        let is_list = list.split(',').all(|part| part.contains('='));
        for mount in list.split(|c| is_list && c == ',') {
            let parse = || {
                let (name, location) =
                    mount.split_once('=').ok_or_else(|| Error::invalid("expected NAME=LOCATION"))?;
                let name = NamespaceName::try_from(vec![name.trim().to_owned()])?;
                ensure!(mounts.iter().all(|(earlier, _)| *earlier != name), "the name is mounted twice");
                Ok((name, existing_location(location)?))
            };
            let name = mount.split('=').next().unwrap_or_default();
            mounts.push(parse().map_err(|error: Error| error.context(format_args!("--mount {name}")))?);
        }
    }
    Ok(mounts)
}
