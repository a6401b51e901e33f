//! What the server prints when it is ready.

use sandur_core::secret::Secret;

/// How the printed snippet signs in.
pub(super) enum SignIn {
    Off,
    /// With a secret that was just made, and is shown this once.
    New(Secret),
    /// With a secret that isn't ours to print.
    Known,
}

pub(super) fn greeting(url: &str, gateway: Option<String>, sign_in: &SignIn) -> String {
    let gateway = gateway.map(|at| format!("The gateway for Delta readers is on {at}\n"));
    let gateway = gateway.unwrap_or_default();
    let oauth = |credential: String| {
        format!(", credential={credential}, **{{\"oauth2-server-uri\": \"{url}/v1/oauth/tokens\"}}")
    };
    let (notice, imports, arguments) = match sign_in {
        SignIn::Off => ("Sign-in is off.".to_owned(), "", String::new()),
        SignIn::New(secret) => (
            format!(
                "The client `admin` has the secret {}\nKeep it: it is shown only now. SANDUR_ADMIN_SECRET sets another.",
                secret.expose()
            ),
            "",
            oauth(format!("\"admin:{}\"", secret.expose())),
        ),
        SignIn::Known => (
            "Sign in as the client `admin`. If its secret is lost, start with SANDUR_ADMIN_SECRET to set another.".to_owned(),
            "import getpass, os\n",
            oauth("\"admin:\" + (os.environ.get(\"SANDUR_ADMIN_SECRET\") or getpass.getpass(\"admin secret: \"))".to_owned()),
        ),
    };
    format!(
        "Sandur is listening on {url}\n{gateway}Its console is at {url}/console/\nIts routes are described at {url}/docs\n{notice}\n\nWith PyIceberg (pip install \"pyiceberg[pyarrow]\"):\n\n\
         {imports}from pyiceberg.catalog import load_catalog\n\
         catalog = load_catalog(\"sandur\", type=\"rest\", uri=\"{url}\"{arguments})\n\
         print(catalog.list_namespaces())\n\n"
    )
}
