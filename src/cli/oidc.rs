//! The flags that make the server trust OpenID Connect providers.

use clap::Args;
use sandur_core::secret::Secret;
use sandur_state::access::OidcSettings;

#[derive(Args)]
#[command(next_help_heading = "OpenID Connect (lists repeat the flag, or use commas)")]
pub(super) struct OidcFlags {
    /// Accepts tokens whose `iss` is exactly one of these.
    #[arg(long = "oidc-issuer", env = "SANDUR_OIDC_ISSUER", value_name = "URL", value_delimiter = ',')]
    issuers: Vec<String>,
    /// A token's `aud` must hold one of these.
    #[arg(long = "oidc-audience", env = "SANDUR_OIDC_AUDIENCE", value_name = "NAME", value_delimiter = ',')]
    audiences: Vec<String>,
    /// The algorithms that a token may be signed with.
    #[arg(
        long = "oidc-algorithm",
        env = "SANDUR_OIDC_ALGORITHM",
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "RS256"
    )]
    algorithms: Vec<String>,
    /// The claims whose values give roles. A dot reaches into an object, as in `realm_access.roles`.
    #[arg(
        long = "oidc-roles-claim",
        env = "SANDUR_OIDC_ROLES_CLAIM",
        value_name = "PATH",
        value_delimiter = ',',
        default_value = "roles"
    )]
    roles_claims: Vec<String>,
    /// The value of such a claim that makes an administrator.
    #[arg(long = "oidc-admin-role", env = "SANDUR_OIDC_ADMIN_ROLE", value_name = "VALUE")]
    admin_role: Option<String>,
    /// The claims that name a caller in the audit log, best first.
    #[arg(
        long = "oidc-name-claim",
        env = "SANDUR_OIDC_NAME_CLAIM",
        value_name = "PATH",
        value_delimiter = ',',
        default_value = "preferred_username,upn,unique_name"
    )]
    name_claims: Vec<String>,
    /// Where an issuer's keys are, in place of what its discovery document says.
    #[arg(
        long = "oidc-jwks-url",
        env = "SANDUR_OIDC_JWKS_URL",
        value_name = "[ISSUER=]URL",
        value_delimiter = ','
    )]
    jwks_urls: Vec<String>,
    /// The certificates, in PEM, to trust when an issuer's keys are fetched, in place of the system's.
    #[arg(
        long = "oidc-ca-file",
        env = "SANDUR_OIDC_CA_FILE",
        value_name = "[ISSUER=]FILE",
        value_delimiter = ','
    )]
    ca_files: Vec<String>,
    /// A bearer token with which to fetch an issuer's keys, such as a pod's own for Kubernetes.
    #[arg(
        long = "oidc-token-file",
        env = "SANDUR_OIDC_TOKEN_FILE",
        value_name = "[ISSUER=]FILE",
        value_delimiter = ','
    )]
    token_files: Vec<String>,
    /// The client with which the console signs people in at an issuer.
    #[arg(long = "oidc-client-id", env = "SANDUR_OIDC_CLIENT_ID", value_name = "[ISSUER=]ID")]
    client_id: Option<String>,
    /// That client's secret, unless it is a public client.
    #[arg(
        long = "oidc-client-secret",
        env = "SANDUR_OIDC_CLIENT_SECRET",
        value_name = "SECRET",
        hide_env_values = true
    )]
    client_secret: Option<String>,
    /// The scopes that the console asks for. They must give an access token for --oidc-audience.
    #[arg(
        long = "oidc-scope",
        env = "SANDUR_OIDC_SCOPE",
        value_name = "SCOPE",
        value_delimiter = ',',
        default_value = "openid,profile"
    )]
    scopes: Vec<String>,
}

impl OidcFlags {
    /// An empty variable, as a deployment's template leaves it, sets nothing.
    pub fn settings(&self) -> OidcSettings {
        let given = |values: &[String]| {
            values.iter().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()).collect()
        };
        OidcSettings {
            issuers: given(&self.issuers),
            audiences: given(&self.audiences),
            algorithms: given(&self.algorithms),
            roles_claims: given(&self.roles_claims),
            admin_role: self.admin_role.clone().filter(|role| !role.is_empty()),
            name_claims: given(&self.name_claims),
            jwks_urls: given(&self.jwks_urls),
            ca_files: given(&self.ca_files),
            token_files: given(&self.token_files),
            client_id: self.client_id.clone().filter(|id| !id.is_empty()),
            client_secret: self.client_secret.clone().filter(|secret| !secret.is_empty()).map(Secret::from),
            scopes: given(&self.scopes),
        }
    }
}
