//! `sandur serve`.

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::data_folder::{DataFolder, make_folder};
use super::greeting::{SignIn, greeting};
use super::oidc::OidcFlags;
use super::{existing_location, is_url};
use crate::access::Access;
use crate::catalog::{self, Catalog};
use crate::clock::SECOND_MS;
use crate::error::{Error, Result, ensure};
use crate::http::{self, Services};
use crate::import::{Imports, Limits};
use crate::ingest::rows::RowService;
use crate::inspect::Inspector;
use crate::jobs::{Jobs, Runner};
use crate::names::NamespaceName;
use crate::remote::Outbound;
use crate::secret::{Secret, SecretKey};
use crate::state::{Database, Db};
use crate::storage::Location;
use crate::upkeep::optimize::Optimizer;
use crate::upkeep::schedules::Schedules;
use crate::upkeep::vacuum::Cleaner;

/// How long requests under way may take to finish after a signal to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);

#[derive(Args)]
#[command(after_help = "Environment only:\n  \
    SANDUR_ADMIN_SECRET  The secret of the client `admin`. Without it the first start makes one and shows it once\n  \
    SANDUR_SECRET_KEY    32 bytes in base64 that protect stored secrets and tokens; the same on all replicas.\n                       \
    Without it one is made in the data folder")]
pub(super) struct Flags {
    /// The address to serve on; the catalog's URL is its root.
    #[arg(long, env = "SANDUR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8181")]
    listen: String,
    /// The address of the read-only S3 endpoint for Delta readers. Off unless given.
    #[arg(long, env = "SANDUR_GATEWAY_LISTEN", value_name = "ADDR")]
    gateway_listen: Option<String>,
    /// Holds the embedded database, the secret key and the default warehouse.
    #[arg(long, env = "SANDUR_DATA_DIR", value_name = "DIR", default_value = "./sandur-data")]
    data_dir: PathBuf,
    /// A postgres:// URL, in place of the embedded database.
    #[arg(long, env = "SANDUR_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    /// Where the warehouse `default` keeps new tables. Cloud URLs use the usual AWS_*, AZURE_* and GOOGLE_* variables.
    #[arg(long, env = "SANDUR_WAREHOUSE", value_name = "LOCATION")]
    warehouse: Option<String>,
    /// Shows a folder of tables as a read-only namespace. Repeat it, or part several with commas.
    #[arg(long, env = "SANDUR_MOUNT", value_name = "NAME=LOCATION")]
    mount: Vec<String>,
    /// Lets anyone on this machine do anything. Refused unless the server listens on loopback only.
    #[arg(long, env = "SANDUR_NO_AUTH", value_parser = BoolishValueParser::new())]
    no_auth: bool,
    /// Private addresses that remote catalogs may have. Repeat it, or part several with commas.
    #[arg(long, env = "SANDUR_ALLOW_OUTBOUND", value_name = "CIDR", value_delimiter = ',')]
    allow_outbound: Vec<String>,
    /// Sets a limit on imports, such as data-files=5000000. Repeat it, or part several with commas.
    #[arg(long, env = "SANDUR_IMPORT_LIMIT", value_name = "NAME=N", value_delimiter = ',')]
    import_limit: Vec<String>,
    /// How long an access token is valid.
    #[arg(long, env = "SANDUR_TOKEN_LIFETIME_SECONDS", value_name = "N", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..))]
    token_lifetime_seconds: u32,
    /// The largest request body.
    #[arg(long, env = "SANDUR_MAX_BODY_BYTES", value_name = "N", default_value_t = 16 << 20)]
    max_body_bytes: usize,
    /// The largest body of rows posted to a table. Unpacked, they may take four times as much.
    #[arg(long, env = "SANDUR_MAX_ROWS_BYTES", value_name = "N", default_value_t = 128 << 20)]
    max_rows_bytes: usize,
    /// Memory for cached table metadata.
    #[arg(long, env = "SANDUR_CACHE_BYTES", value_name = "N", default_value_t = 512 << 20)]
    cache_bytes: u64,
    /// Memory for rows while tables are optimized. Change feeds and comparisons get as much again.
    #[arg(long, env = "SANDUR_JOB_MEMORY_BYTES", value_name = "N", default_value_t = 1 << 30)]
    job_memory_bytes: usize,
    /// The most data files in one answer of server-side scan planning.
    #[arg(long, env = "SANDUR_PLAN_PAGE_FILES", value_name = "N", default_value = "10000")]
    plan_page_files: std::num::NonZeroUsize,
    /// How long a generated file outlives the last snapshot that needed it.
    #[arg(long, env = "SANDUR_TRANSLATION_GRACE_SECONDS", value_name = "N", default_value_t = 6 * 3600)]
    translation_grace_seconds: u32,
    /// How long a dropped table can be restored, and its purge waits. 0 turns that off.
    #[arg(long, env = "SANDUR_UNDROP_SECONDS", value_name = "N", default_value_t = 7 * 24 * 3600)]
    undrop_seconds: u32,
    /// What is logged: a level, or a filter such as `info,sandur::http=debug`.
    #[arg(long, env = "SANDUR_LOG", value_name = "FILTER", default_value = "warn,sandur=info,audit=info")]
    log: String,
    /// How the log is written, to standard error. By default text on a terminal, and JSON lines elsewhere.
    #[arg(long, env = "SANDUR_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    #[command(flatten)]
    oidc: OidcFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub(super) async fn run(flags: Flags) -> Result<()> {
    start_log(&flags)?;
    let mounts = mounts(&flags.mount)?;
    let import_limits =
        Limits::of_server(&flags.import_limit).map_err(|error| error.context("--import-limit"))?;
    let (listener, address) = listen(&flags.listen, "--listen", flags.no_auth).await?;
    let listens_on_loopback = address.ip().is_loopback();
    let gateway = match &flags.gateway_listen {
        Some(address) => Some(listen(address, "--gateway-listen", flags.no_auth).await?),
        None => None,
    };

    let data = DataFolder::open(&flags.data_dir)?;
    let db = open_database(&flags, &data).await?;
    let jobs = Jobs::new(db.clone());
    let settings = catalog::Settings {
        private_files: data.private_files()?,
        listens_on_loopback,
        outbound: Outbound::allowing(&flags.allow_outbound)
            .map_err(|error| error.context("--allow-outbound"))?,
        cache_bytes: flags.cache_bytes,
        plan_page_files: flags.plan_page_files.get(),
        undrop_ms: i64::from(flags.undrop_seconds) * SECOND_MS,
        translation_grace_ms: i64::from(flags.translation_grace_seconds) * SECOND_MS,
    };
    let catalog = Catalog::new(db.clone(), jobs.clone(), settings);
    set_up_warehouse(&catalog, flags.warehouse.as_deref(), &data)
        .await
        .map_err(|error| error.context("--warehouse"))?;
    for (name, location) in &mounts {
        catalog
            .set_up_mount(name, location)
            .await
            .map_err(|error| error.context(format_args!("--mount {name}")))?;
    }
    // Last, so that a start that fails can't use up the one showing of a new secret.
    let access = Access::new(db.clone(), flags.token_lifetime_seconds)?.with_oidc(flags.oidc.settings())?;
    let admin_secret = secret_variable("SANDUR_ADMIN_SECRET")?;
    let sign_in = match admin_secret {
        None if flags.no_auth => SignIn::Off,
        given => match access.set_up_admin(given.as_ref()).await? {
            _ if flags.no_auth => SignIn::Off,
            Some(made) => SignIn::New(made),
            None => SignIn::Known,
        },
    };

    let stop = stop_on_signal()?;
    let mut runner = Runner::new(jobs.clone());
    catalog.handle_jobs(&mut runner);
    let imports = Imports::new(catalog.clone(), db.clone(), jobs.clone(), import_limits);
    imports.handle_jobs(&mut runner);
    let optimizer = Optimizer::new(catalog.clone(), db.clone(), jobs.clone(), flags.job_memory_bytes);
    optimizer.handle_jobs(&mut runner);
    let cleaner = Cleaner::new(catalog.clone(), db.clone(), jobs.clone());
    cleaner.handle_jobs(&mut runner);
    let schedules =
        Schedules::new(catalog.clone(), db.clone(), jobs.clone(), optimizer.clone(), cleaner.clone());
    schedules.handle_jobs(&mut runner);
    let inspector = Inspector::new(catalog.clone(), db.clone(), jobs.clone(), flags.job_memory_bytes);
    inspector.handle_jobs(&mut runner);
    let runner = tokio::spawn(runner.run(stop.clone()));
    tokio::spawn(catalog.clone().keep_house(stop.clone()));
    tokio::spawn(catalog.clone().follow_mirrors(stop.clone()));
    let services = Arc::new(Services {
        rows: RowService::new(catalog.clone(), db.clone(), flags.max_rows_bytes),
        catalog,
        access,
        imports,
        optimizer,
        cleaner,
        schedules,
        inspector,
        jobs,
        db: db.clone(),
        max_body_bytes: flags.max_body_bytes,
        no_auth: flags.no_auth,
    });
    let gateway_address = gateway.as_ref().map(|(_, address)| *address);
    let mut servers = vec![serve(listener, http::router(services.clone()), stop.clone())];
    servers
        .extend(gateway.map(|(listener, _)| serve(listener, http::gateway::router(services), stop.clone())));

    // Nobody may be reading, which is no reason to stop.
    let _ = std::io::stdout().write_all(greeting(address, gateway_address, &sign_in).as_bytes());
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");
    let wind_down = async {
        futures::future::try_join_all(servers).await?;
        runner.await?;
        db.close().await;
        Ok::<_, Error>(())
    };
    tokio::select! {
        stopped = wind_down => stopped.inspect(|()| tracing::info!("stopped")),
        () = async { stop.cancelled().await; tokio::time::sleep(SHUTDOWN_GRACE).await } => {
            tracing::warn!("stopped with requests still under way");
            Ok(())
        }
    }
}

async fn listen(address: &str, flag: &str, no_auth: bool) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Error::invalid(format!("Cannot listen on {address}: {error}. Choose another address with {flag}"))
    })?;
    let address = listener.local_addr().map_err(Error::internal)?;
    ensure!(
        address.ip().is_loopback() || !no_auth,
        "--no-auth is refused, since {address} is not a loopback address"
    );
    Ok((listener, address))
}

async fn serve(listener: TcpListener, router: Router, stop: CancellationToken) -> Result<()> {
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let app = router.into_make_service_with_connect_info::<SocketAddr>();
    axum::serve(listener, app).with_graceful_shutdown(stop.cancelled_owned()).await.map_err(Error::internal)
}

fn start_log(flags: &Flags) -> Result<()> {
    let filter = EnvFilter::try_new(&flags.log).map_err(|error| Error::invalid(format!("--log: {error}")))?;
    // It logs whole requests, with their signatures.
    let filter = filter.add_directive("s3s=off".parse().map_err(Error::internal)?);
    let on_terminal = std::io::stderr().is_terminal();
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(on_terminal);
    if flags.log_format.map_or(on_terminal, |format| format == LogFormat::Text) {
        log.try_init().map_err(Error::internal)
    } else {
        log.json().flatten_event(true).with_span_list(false).try_init().map_err(Error::internal)
    }
}

fn mounts(given: &[String]) -> Result<Vec<(NamespaceName, Location)>> {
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

fn secret_variable(name: &str) -> Result<Option<Secret>> {
    let text = std::env::var_os(name)
        .map(|value| value.into_string().map_err(|_| Error::invalid(format!("{name} is not UTF-8"))));
    Ok(text.transpose()?.map(Secret::from))
}

async fn open_database(flags: &Flags, data: &DataFolder) -> Result<Db> {
    let key = match secret_variable("SANDUR_SECRET_KEY")? {
        Some(key) => SecretKey::parse(&key).map_err(|error| error.context("SANDUR_SECRET_KEY"))?,
        None => data.secret_key()?,
    };
    let database = match &flags.database_url {
        Some(url) => Database::Postgres(url.clone().into()),
        None => Database::Sqlite(data.database()),
    };
    Db::open(&database, key).await
}

/// Without the flag, a warehouse that the database already has stays where it is.
async fn set_up_warehouse(catalog: &Catalog, given: Option<&str>, data: &DataFolder) -> Result<()> {
    let location = match given {
        Some(url) if is_url(url) => {
            let location = Location::parse(url)?;
            location.local_path().map(make_folder).transpose()?;
            location
        }
        Some(path) => make_folder(Path::new(path))?,
        None if catalog.has_default_warehouse().await? => return Ok(()),
        None => data.warehouse()?,
    };
    catalog.set_up_warehouse(&location).await
}

fn stop_on_signal() -> Result<CancellationToken> {
    #[cfg(unix)]
    let signalled = {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
        async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        }
    };
    #[cfg(not(unix))]
    let signalled = async { drop(tokio::signal::ctrl_c().await) };
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        signalled.await;
        tracing::info!("stopping");
        trigger.cancel();
    });
    Ok(stop)
}
