//! The connections that administrators define, and which one reaches a location for a caller.

mod registry;

pub(super) use self::registry::Registry;
use super::{Catalog, Page, PageRequest};
use crate::access::{Call, Level};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::names::check_plain_name;
use crate::state::{Area, Id, StoredConnection};
use crate::storage::{Connection, ConnectionSettings, Location, Store};

/// What a caller wants to do with a location.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Link,
    Own,
}

impl Catalog {
    /// A store that reaches these areas and nothing else.
    pub(super) async fn store_of<'a>(&self, areas: impl IntoIterator<Item = &'a Area>) -> Result<Store> {
        let mut store = Store::default();
        for area in areas.into_iter().collect::<Vec<_>>() {
            store =
                store.and(&self.connections.get(area.connection).await?.store().confined_to(&area.folder)?);
        }
        Ok(store)
    }

    /// Of the connections over `folder` that the caller may use for this purpose, picks the nearest.
    pub(super) async fn reach(&self, call: &Call, folder: &Location, purpose: Purpose) -> Result<Area> {
        let level = if purpose == Purpose::Own { Level::Write } else { Level::Read };
        let connections = self.connections.all().await?;
        let usable = connections
            .iter()
            .filter(|&(&id, over)| over.url().contains(folder) && call.caller.holds(level, &[id]));
        let nearest = usable.max_by_key(|(_, connection)| {
            let writable = !connection.settings.read_only;
            (writable || purpose == Purpose::Link, connection.url().as_str().len(), writable)
        });
        match nearest {
            Some((_, connection)) if purpose == Purpose::Own && connection.settings.read_only => {
                Err(Error::invalid(format!(
                    "{folder} lies under the read-only connection {}, so nothing can be written there",
                    connection.settings.name
                )))
            }
            Some((&connection, _)) => Ok(Area { folder: folder.clone(), connection }),
            None if call.caller.is_admin => Err(Error::invalid(format!(
                "{folder} lies outside every connection. Add one that covers it with POST /admin/v1/connections"
            ))),
            None => Err(Error::new(
                ErrorKind::Forbidden,
                format!(
                    "{folder} lies outside every connection on which {} has a `{level}` grant",
                    call.caller.name
                ),
            )),
        }
    }

    /// Those that the caller has a grant on, without their secrets.
    pub async fn list_connections(
        &self,
        call: &Call,
        page: &PageRequest,
    ) -> Result<Page<ConnectionSettings>> {
        let visible =
            self.db.connections().await?.into_iter().filter(|stored| call.caller.sees(&[stored.id]));
        Ok(page.of(visible.map(|stored| stored.settings.without_secrets()), |settings| settings.name.clone()))
    }

    /// With its secrets.
    pub async fn connection(&self, call: &Call, name: &str) -> Result<StoredConnection> {
        let found = self.db.connections().await?.into_iter().find(|stored| stored.settings.name == name);
        let absent = || Error::new(ErrorKind::NotFound, format!("Connection does not exist: {name}"));
        call.caller.reveal(found, |stored| std::slice::from_ref(&stored.id), absent)
    }

    pub async fn create_connection(
        &self,
        call: &Call,
        settings: ConnectionSettings,
    ) -> Result<ConnectionSettings> {
        call.caller.require_admin("create a connection")?;
        self.save_connection(call, Id::generate(), settings).await
    }

    /// Replaces a connection's settings, keeping the secrets that `settings` leaves out.
    pub async fn replace_connection(
        &self,
        call: &Call,
        name: &str,
        mut settings: ConnectionSettings,
    ) -> Result<ConnectionSettings> {
        call.caller.require_admin("change a connection")?;
        let stored = self.connection(call, name).await?;
        ensure!(settings.name == name, "A connection can't be renamed");
        if !settings.url.contains(&stored.settings.url) {
            let in_use = self.db.begin().await?.connection_in_use(stored.id).await?;
            ensure!(
                !in_use,
                "Connection {name} is in use, so its url must still cover {}",
                stored.settings.url
            );
        }
        settings.keep_secrets_of(&stored.settings);
        self.save_connection(call, stored.id, settings).await
    }

    pub(super) async fn save_connection(
        &self,
        call: &Call,
        id: Id,
        settings: ConnectionSettings,
    ) -> Result<ConnectionSettings> {
        check_plain_name("connection", &settings.name)?;
        self.refuse_private_files(&settings.url)?;
        self.refuse_second_spelling(id, &settings.url).await?;
        if let Some(translations) = &settings.translation_location {
            self.refuse_inside_extra_root(translations).await?;
        }
        let connection = Connection::open(settings)?;
        let settings = &connection.settings;
        if let Some(translations) = &settings.translation_location
            && (settings.read_only || !settings.url.contains(translations))
        {
            self.reach(call, translations, Purpose::Own)
                .await
                .map_err(|error| error.context("translation-location"))?;
        }
        connection.test().await?;
        let mut tx = self.db.begin().await?;
        tx.save_connection(id, settings).await?;
        let saved = tx.commit_with(call.receipt(), settings.without_secrets()).await?;
        self.reload_connections().await;
        Ok(saved)
    }

    pub async fn delete_connection(&self, call: &Call, name: &str) -> Result<()> {
        call.caller.require_admin("delete a connection")?;
        let stored = self.connection(call, name).await?;
        let in_use = Error::new(
            ErrorKind::InUse,
            format!("Connection {name} is used by a warehouse, table, shortcut or import"),
        );
        let mut tx = self.db.begin().await?;
        tx.delete_connection(stored.id, in_use).await?;
        tx.commit_with(call.receipt(), ()).await?;
        self.reload_connections().await;
        Ok(())
    }

    async fn reload_connections(&self) {
        if let Err(error) = self.connections.all().await {
            tracing::warn!(%error, "cannot reload connections; the change will show shortly");
        }
    }

    /// Folders are compared as text, so under a second spelling a table's files would belong to no table.
    async fn refuse_second_spelling(&self, id: Id, url: &Location) -> Result<()> {
        let Some(real) = resolved(url) else { return Ok(()) };
        for other in self.db.connections().await?.iter().filter(|other| other.id != id) {
            let (name, theirs) = (&other.settings.name, &other.settings.url);
            let Some(their_real) = resolved(theirs).filter(|theirs| theirs.overlaps(&real)) else { continue };
            ensure!(
                url.relative_to(theirs) == real.relative_to(&their_real)
                    && theirs.relative_to(url) == their_real.relative_to(&real),
                "By way of a symbolic link, {url} shares files with connection {name} at {theirs}. \
                 Spell the folder as that connection does"
            );
        }
        Ok(())
    }

    fn refuse_private_files(&self, url: &Location) -> Result<()> {
        let resolved = resolved(url);
        let exposed =
            self.settings.private_files.iter().find(|file| resolved.as_ref().unwrap_or(url).overlaps(file));
        match exposed {
            Some(file) => Err(Error::invalid(format!(
                "{url} would expose {file}. Choose a narrower folder, or move the data folder with --data-dir"
            ))),
            None => Ok(()),
        }
    }
}

/// Where a folder on local disk really is.
fn resolved(url: &Location) -> Option<Location> {
    Location::from_local_path(url.local_path()?).ok()
}
