//! Creating and replacing a connection, whose settings are checked against the folders that are in use.

use sandur_core::error::{ErrorKind, Result, ensure};
use sandur_state::Id;
use sandur_state::access::Call;
use sandur_storage::{Connection, ConnectionSettings};

use crate::Catalog;
use crate::folders::Purpose;

impl Catalog {
    pub async fn create_connection(
        &self,
        call: &Call,
        settings: ConnectionSettings,
        should_test: bool,
    ) -> Result<ConnectionSettings> {
        call.caller.require_admin("create a connection")?;
        self.save_connection(call, Id::generate(), settings, should_test).await
    }

    /// Replaces a connection's settings, keeping the secrets that `settings` leaves out.
    pub async fn replace_connection(
        &self,
        call: &Call,
        name: &str,
        mut settings: ConnectionSettings,
        should_test: bool,
    ) -> Result<ConnectionSettings> {
        call.caller.require_admin("change a connection")?;
        let stored = self.connections.named(call, name).await?;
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
        self.save_connection(call, stored.id, settings, should_test).await
    }

    /// Shows that a stored connection reaches its folder, or that one with `settings` would. Those are not stored,
    /// and take the secrets that they leave out from the connection of their name, as an edit does.
    pub async fn test_connection(
        &self,
        call: &Call,
        name: &str,
        settings: Option<ConnectionSettings>,
    ) -> Result<()> {
        let Some(mut settings) = settings else {
            let id = self.connections.named(call, name).await?.id;
            return self.connections.get(id).await?.test().await;
        };
        call.caller.require_admin("test a connection's settings")?;
        ensure!(settings.name == name, "The `name` in the body must be the one in the URL");
        let id = match self.connections.named(call, name).await {
            Ok(stored) => {
                settings.keep_secrets_of(&stored.settings);
                stored.id
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Id::generate(),
            Err(error) => return Err(error),
        };
        self.open_checked(call, id, settings).await?.test().await
    }

    pub(crate) async fn save_connection(
        &self,
        call: &Call,
        id: Id,
        settings: ConnectionSettings,
        should_test: bool,
    ) -> Result<ConnectionSettings> {
        let connection = self.open_checked(call, id, settings).await?;
        if should_test {
            connection.test().await?;
        }
        self.connections.save(call, id, &connection.settings, should_test).await
    }

    async fn open_checked(&self, call: &Call, id: Id, settings: ConnectionSettings) -> Result<Connection> {
        self.connections.check_settings(id, &settings).await?;
        if let Some(translations) = &settings.translation_location {
            self.folders.refuse_inside_extra_root(translations).await?;
        }
        let connection = Connection::open(settings)?;
        let settings = &connection.settings;
        if let Some(translations) = &settings.translation_location
            && (settings.read_only || !settings.url.contains(translations))
        {
            self.folders
                .reach(call, translations, Purpose::Own)
                .await
                .map_err(|error| error.context("translation-location"))?;
        }
        Ok(connection)
    }
}
