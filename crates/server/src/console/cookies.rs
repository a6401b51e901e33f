//! The console's cookies. A browser sends them to the console's path alone, and no script can read those set here.

use http::{HeaderMap, HeaderValue, header};
use sandur_core::secret::SecretKey;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy)]
pub(crate) enum Cookie {
    /// A random secret, to which forms are bound. A sign-in replaces it with one that names a session.
    Session,
    /// A sign-in that is under way at a provider.
    SignIn,
    /// What the page after a redirect says.
    Notice,
    /// The one last looked at.
    Warehouse,
}

#[derive(Clone)]
pub(crate) struct Cookies {
    sent: String,
    key: SecretKey,
    /// Differs between catalogs, since servers on one host share their cookies, whatever their ports.
    suffix: String,
    path: String,
    pub is_secure: bool,
}

impl Cookies {
    pub fn new(headers: &HeaderMap, key: &SecretKey, path: String, is_secure: bool) -> Self {
        let lines =
            headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut suffix = hex::encode(key.derive("console cookies", ""));
        suffix.truncate(8);
        Self { sent: lines.collect::<Vec<_>>().join(";"), key: key.clone(), suffix, path, is_secure }
    }

    fn name(&self, cookie: Cookie) -> String {
        let purpose = match cookie {
            Cookie::Session => "session",
            Cookie::SignIn => "sign_in",
            Cookie::Notice => "notice",
            Cookie::Warehouse => "warehouse",
        };
        format!("sandur_{purpose}_{}", self.suffix)
    }

    fn named(&self, name: &str) -> Option<&str> {
        let mut pairs = self.sent.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(other, value)| *other == name && !value.is_empty()).map(|(_, value)| value)
    }

    pub fn get(&self, cookie: Cookie) -> Option<&str> {
        self.named(&self.name(cookie))
    }

    /// `None` unless it came from [`Self::set_sealed`].
    pub fn get_sealed<T: DeserializeOwned>(&self, cookie: Cookie) -> Option<T> {
        self.key.open(&self.name(cookie), self.get(cookie)?).ok()
    }

    /// What the toggle in `console.js` has chosen.
    pub fn theme(&self) -> &'static str {
        match self.named("sandur_theme") {
            Some("light") => "light",
            Some("dark") => "dark",
            _ => "system",
        }
    }

    /// `value` must hold nothing that ends a cookie, such as `;`.
    pub fn set(&self, headers: &mut HeaderMap, cookie: Cookie, value: &str) {
        let lifetime = match cookie {
            _ if value.is_empty() => "; Max-Age=0",
            Cookie::Notice => "; Max-Age=60",
            Cookie::Session | Cookie::SignIn | Cookie::Warehouse => "",
        };
        let secure = if self.is_secure { "; Secure" } else { "" };
        // With Strict, a link from elsewhere and the way back from a provider would come without the cookie.
        let line = format!(
            "{}={value}; Path={}; HttpOnly; SameSite=Lax{secure}{lifetime}",
            self.name(cookie),
            self.path
        );
        if let Ok(line) = HeaderValue::from_str(&line) {
            headers.append(header::SET_COOKIE, line);
        }
    }

    /// Encrypts the value, so that nobody else can read it or make one up.
    pub fn set_sealed(&self, headers: &mut HeaderMap, cookie: Cookie, value: &impl Serialize) {
        if let Ok(sealed) = self.key.seal(&self.name(cookie), value) {
            self.set(headers, cookie, &sealed);
        }
    }

    pub fn clear(&self, headers: &mut HeaderMap, cookie: Cookie) {
        self.set(headers, cookie, "");
    }
}
