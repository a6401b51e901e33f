//! The stylesheets, scripts and images in `assets/`, which are compiled in.
//!
//! They share one folder, named by a hash of them all. So a browser keeps them for good, and a module can import another.

use std::fmt::{self, Display};
use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use http::header;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::secret::sha256_hex;

use crate::extract::{FilePath, Named};
use crate::routes::{Route, get};

macro_rules! assets {
    ($($constant:ident $name:literal,)*) => {
        $(pub(crate) const $constant: Asset =
            Asset { name: $name, text: include_str!(concat!("../../assets/", $name)) };)*
        const ALL: &[Asset] = &[$($constant),*];
    };
}

assets! {
    ADMIN_CSS "admin.css",
    ADD_DATA_CSS "add_data.css",
    ACTIONS_CSS "actions.css",
    BASE_CSS "base.css",
    COMPONENTS_CSS "components.css",
    CONSOLE_JS "console.js",
    FORMS_CSS "forms.css",
    IMPORTS_CSS "imports.css",
    IMPORT_OPTIONS_JS "import-options.js",
    IMPORT_PICKS_JS "import-picks.js",
    IMPORT_WIZARD_JS "import-wizard.js",
    HOME_CSS "home.css",
    LAYOUT_CSS "layout.css",
    LOGO "logo.svg",
    TICK_ALL_JS "tick-all.js",
    UPLOAD_JS "upload.js",
    TABLE_TABS_CSS "table-tabs.css",
}

pub(super) const ON_EVERY_PAGE: [Asset; 5] = [BASE_CSS, LAYOUT_CSS, COMPONENTS_CSS, FORMS_CSS, CONSOLE_JS];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let everything: String = ALL.iter().flat_map(|asset| [asset.name, asset.text]).collect();
    let mut hash = sha256_hex(everything.as_bytes());
    hash.truncate(16);
    hash
});

/// Displays as its address.
#[derive(Clone, Copy)]
pub(crate) struct Asset {
    name: &'static str,
    text: &'static str,
}

impl Asset {
    pub fn is_script(&self) -> bool {
        self.name.ends_with(".js")
    }

    fn content_type(&self) -> &'static str {
        match self.name.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        }
    }
}

impl Display for Asset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "./assets/{}/{}", *VERSION, self.name)
    }
}

pub(super) fn route() -> Route {
    get("/console/assets/{id}/{*path}", serve).public()
}

async fn serve(Named(version): Named, FilePath(name): FilePath) -> Result<Response> {
    let asset = ALL.iter().find(|asset| asset.name == name);
    let asset = asset.ok_or_else(|| Error::new(ErrorKind::NotFound, "The console has no such asset"))?;
    // During an upgrade, a page of one release may ask a replica of another.
    let caching = if version == *VERSION { "public, max-age=31536000, immutable" } else { "no-store" };
    let headers = [
        (header::CONTENT_TYPE, asset.content_type()),
        (header::CACHE_CONTROL, caching),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, asset.text).into_response())
}
