//! `sandur serve`.

mod flags;
mod listeners;
mod log;
mod memory;
mod stored;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use sandur_catalog::events::{EventLog, Subscriptions};
use sandur_catalog::remote::Outbound;
use sandur_catalog::{Capacity, Catalog};
use sandur_core::clock::SECOND_MS;
use sandur_core::error::{Error, Result};
use sandur_operations::health::{Health, Monitor, Pace};
use sandur_operations::import::{Imports, Limits};
use sandur_operations::ingest::files::MAX_HELD_BYTES;
use sandur_operations::ingest::rows::RowService;
use sandur_operations::inspect::Inspector;
use sandur_operations::upkeep::adopt::Adopter;
use sandur_operations::upkeep::optimize::Optimizer;
use sandur_operations::upkeep::rollback::Rollbacks;
use sandur_operations::upkeep::schedules::Schedules;
use sandur_operations::upkeep::vacuum::Cleaner;
use sandur_server::{AnswerMemory, BodyMemory, RateLimit, Services};
use sandur_state::access::Access;
use sandur_state::audit::AuditLog;
use sandur_state::jobs::{Jobs, Runner};
use tokio_util::sync::CancellationToken;

pub(super) use self::flags::Flags;
use self::flags::secret_variable;
use self::listeners::Listener;
use self::stored::{open_database, set_up_warehouse};
use super::data_folder::DataFolder;
use super::greeting::{SignIn, greeting};

/// How long requests under way may take to finish after a signal to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);

pub(super) async fn run(flags: Flags) -> Result<()> {
    log::start(&flags.log, flags.log_format)?;
    let _traces = super::traces::start();
    let budget = memory::budget(&flags)?;
    sandur_core::memory::set_up(budget);
    sandur_core::cpu::enable_background();
    let mounts = flags::mounts(&flags.mount)?;
    let import_limits =
        Limits::of_server(&flags.import_limit).map_err(|error| error.context("--import-limit"))?;
    let (listener, gateway) = listeners::open(&flags).await?;
    let address = listener.address;
    let gateway_address = listeners::gateway_address(&flags, gateway.as_ref())?;

    let data = DataFolder::open(&flags.data_dir)?;
    let db = open_database(&flags, &data).await?;
    let jobs = Jobs::new(db.clone(), flags.max_caller_jobs);
    let settings = sandur_catalog::Settings {
        private_files: data.private_files()?.into_iter().chain(super::secrets::files()).collect(),
        listens_on_loopback: address.ip().is_loopback(),
        outbound: Outbound::allowing(&flags.allow_outbound)
            .map_err(|error| error.context("--allow-outbound"))?,
        cache_bytes: budget.cache as u64,
        plan_page_files: flags.plan_page_files.get(),
        conversion_wait: Duration::from_secs(flags.conversion_wait_seconds),
        repair_bytes: flags.repair_bytes,
        converts_on_link: !flags.no_convert_on_link && !flags.no_background_work,
        expects_delta_readers: gateway.is_some() && flags.gateway_listen.is_some(),
        undrop_ms: i64::from(flags.undrop_seconds) * SECOND_MS,
        translation_grace_ms: i64::from(flags.translation_grace_seconds) * SECOND_MS,
        actor_key: db.actor_key().await?,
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
    let access = Access::new(db.clone(), flags.token_lifetime_seconds)?
        .with_console_lifetime(flags.console_session_seconds)
        .with_oidc(flags.oidc.settings())?;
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
    let optimizer = Optimizer::new(catalog.clone(), db.clone(), jobs.clone());
    optimizer.handle_jobs(&mut runner);
    let cleaner = Cleaner::new(catalog.clone(), db.clone(), jobs.clone());
    cleaner.handle_jobs(&mut runner);
    let adopter = Adopter::new(catalog.clone(), db.clone(), jobs.clone());
    adopter.handle_jobs(&mut runner);
    let rollbacks = Rollbacks::new(catalog.clone(), db.clone(), jobs.clone());
    rollbacks.handle_jobs(&mut runner);
    let schedules =
        Schedules::new(catalog.clone(), db.clone(), jobs.clone(), optimizer.clone(), cleaner.clone());
    schedules.handle_jobs(&mut runner);
    let inspector = Inspector::new(catalog.clone(), db.clone(), jobs.clone(), budget.feeds);
    inspector.handle_jobs(&mut runner);
    let stop_background = stop.child_token();
    if flags.no_background_work {
        tracing::warn!("--no-background-work is set: jobs stay queued, and mirrors stand still");
        stop_background.cancel();
    }
    let runner = tokio::spawn(runner.run(stop_background.clone()));
    let conversions = tokio::spawn(catalog.conversions.clone().stop_at(stop.clone()));
    let audit = AuditLog::new(db.clone());
    let audit_retention_ms = i64::from(flags.audit_retention_seconds) * SECOND_MS;
    tokio::spawn(audit.clone().keep_writing());
    tokio::spawn(audit.clone().expire(audit_retention_ms, stop_background.clone()));
    let events = EventLog::new(db.clone(), stop.clone());
    let event_retention_ms = i64::from(flags.event_retention_seconds) * SECOND_MS;
    tokio::spawn(events.clone().forget_expired(event_retention_ms, stop_background.clone()));
    let subscriptions = Subscriptions::new(&catalog, events.clone());
    let webhooks = tokio::spawn(subscriptions.clone().deliver(stop_background.clone()));
    tokio::spawn(catalog.clone().run_housekeeping(stop_background.clone()));
    if flags.health_interval_seconds > 0 {
        let pace = Pace {
            interval_ms: i64::from(flags.health_interval_seconds) * SECOND_MS,
            tables_per_second: flags.health_tables_per_second,
        };
        let monitor = Monitor::new(catalog.clone(), db.clone(), pace);
        tokio::spawn(stop_background.clone().run_until_cancelled_owned(monitor.run()));
    }
    tokio::spawn(catalog.clone().follow_mirrors(stop_background));
    let rows = RowService::new(catalog.clone(), db.clone(), flags.max_rows_bytes);
    let largest_body = rows.max_body_bytes.max(flags.max_body_bytes).max(MAX_HELD_BYTES);
    let services = Arc::new(Services {
        rows,
        health: Health::new(catalog.clone(), db.clone(), listener.certificate()),
        catalog,
        access,
        audit: audit.clone(),
        imports,
        optimizer,
        cleaner,
        adopter,
        rollbacks,
        schedules,
        inspector,
        events,
        subscriptions,
        jobs,
        db: db.clone(),
        capacity: Capacity::new(flags.max_requests.get()),
        bodies: BodyMemory::new(budget.bodies.max(largest_body)),
        answers: AnswerMemory::new(budget.answers),
        rate_limit: RateLimit::new(flags.max_caller_rate),
        max_body_bytes: flags.max_body_bytes,
        undrop_seconds: flags.undrop_seconds,
        gateway: gateway_address,
        no_auth: flags.no_auth,
    });
    let greeting = greeting(&listener.url(), gateway.as_ref().map(Listener::url), &sign_in);
    let mut servers = vec![listener.serve(sandur_server::router(services.clone()), stop.clone())];
    servers
        .extend(gateway.map(|gateway| gateway.serve(sandur_server::gateway::router(services), stop.clone())));

    // Nobody may be reading, which is no reason to stop.
    let _ = std::io::stdout().write_all(greeting.as_bytes());
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), memory_bytes = budget.total, "listening");
    // This thread hardly allocates again, so it would keep the pages that the start has freed.
    mimalloc::collect(true);
    let wind_down = async {
        futures::future::join_all(servers).await;
        runner.await?;
        conversions.await?;
        audit.close().await;
        webhooks.await?;
        db.close().await;
        Ok::<_, Error>(())
    };
    tokio::select! {
        stopped = wind_down => stopped.inspect(|()| tracing::info!("stopped")),
        () = async { stop.cancelled().await; tokio::time::sleep(SHUTDOWN_GRACE).await } => {
            audit.close().await;
            tracing::warn!("stopped with requests still under way");
            Ok(())
        }
    }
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
