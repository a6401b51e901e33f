//! Signs a person in at a provider, by OAuth2's authorization code flow with PKCE.
//!
//! Only the access token is used, as on every other route. An ID token may carry other claims than that.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use moka::future::Cache;
use oauth2::basic::{BasicClient, BasicRequestTokenError, BasicTokenResponse};
use oauth2::{
    AsyncHttpClient, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, Scope, TokenResponse, TokenUrl,
};
use sandur_core::clock::{MINUTE_MS, now_ms};
use sandur_core::error::{Error, Result};
use sandur_core::secret::Secret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::OidcSettings;
use super::keys::{Endpoints, Provider};
use crate::access::unauthenticated;

/// How long a person may take at the provider.
const SIGN_IN_LIFETIME_MS: i64 = 15 * MINUTE_MS;
const ENDPOINTS_LIFETIME: Duration = Duration::from_secs(5 * 60);
const MAX_QUOTED_CHARS: usize = 500;

type Client = BasicClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

pub(in crate::access) struct CodeFlow {
    provider: Arc<Provider>,
    client_id: String,
    client_secret: Option<Secret>,
    scopes: Vec<String>,
    endpoints: Cache<(), Endpoints>,
}

/// What a browser keeps, encrypted, while it is at the provider.
#[derive(Serialize, Deserialize)]
pub struct PendingSignIn {
    pub redirect_uri: String,
    state: Secret,
    verifier: Secret,
    expires_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub(in crate::access) struct ProviderTokens {
    pub access: Secret,
    pub refresh: Option<Secret>,
}

impl PendingSignIn {
    /// Fails unless the provider's answer, which carries `state`, is for this sign-in.
    pub fn check(&self, state: &str) -> Result<()> {
        if self.state.expose() == state && now_ms() < self.expires_ms {
            return Ok(());
        }
        Err(unauthenticated("This sign-in has expired, or another was started since. Try again"))
    }
}

impl CodeFlow {
    pub(super) fn new(provider: Arc<Provider>, client_id: String, settings: &OidcSettings) -> Self {
        Self {
            provider,
            client_id,
            client_secret: settings.client_secret.clone(),
            scopes: settings.scopes.clone(),
            endpoints: Cache::builder().time_to_live(ENDPOINTS_LIFETIME).build(),
        }
    }

    pub fn issuer(&self) -> &str {
        self.provider.issuer()
    }

    pub async fn start(&self, redirect_uri: Url) -> Result<(Url, PendingSignIn)> {
        let client = self.client().await?.set_redirect_uri(RedirectUrl::from_url(redirect_uri.clone()));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (address, state) = client
            .authorize_url(CsrfToken::new_random)
            .add_scopes(self.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        let pending = PendingSignIn {
            redirect_uri: redirect_uri.into(),
            state: state.into_secret().into(),
            verifier: verifier.into_secret().into(),
            expires_ms: now_ms() + SIGN_IN_LIFETIME_MS,
        };
        Ok((address, pending))
    }

    #[sandur_core::boxed]
    pub async fn finish(
        &self,
        pending: &PendingSignIn,
        state: &str,
        code: &Secret,
    ) -> Result<ProviderTokens> {
        pending.check(state)?;
        let redirect_uri = RedirectUrl::new(pending.redirect_uri.clone()).map_err(Error::internal)?;
        let client = self.client().await?.set_redirect_uri(redirect_uri);
        let request = client
            .exchange_code(AuthorizationCode::new(code.expose().to_owned()))
            .set_pkce_verifier(PkceCodeVerifier::new(pending.verifier.expose().to_owned()));
        let provider: &Provider = &self.provider;
        self.tokens_in(request.request_async(provider).await)
    }

    #[sandur_core::boxed]
    pub async fn refresh(&self, refresh_token: &Secret) -> Result<ProviderTokens> {
        let client = self.client().await?;
        let used = RefreshToken::new(refresh_token.expose().to_owned());
        let provider: &Provider = &self.provider;
        let answer = client.exchange_refresh_token(&used).request_async(provider).await;
        let mut tokens = self.tokens_in(answer)?;
        // A provider that doesn't rotate it sends none.
        tokens.refresh.get_or_insert_with(|| refresh_token.clone());
        Ok(tokens)
    }

    async fn client(&self) -> Result<Client> {
        let endpoints = self.endpoints.try_get_with((), self.provider.endpoints()).await;
        let endpoints = endpoints.map_err(|error| self.unreachable(&error))?;
        let client = BasicClient::new(ClientId::new(self.client_id.clone()))
            .set_auth_uri(AuthUrl::from_url(endpoints.authorization))
            .set_token_uri(TokenUrl::from_url(endpoints.token));
        Ok(match &self.client_secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.expose().to_owned())),
            None => client,
        })
    }

    fn tokens_in(
        &self,
        answer: Result<BasicTokenResponse, BasicRequestTokenError<Error>>,
    ) -> Result<ProviderTokens> {
        match answer {
            Ok(answer) => Ok(ProviderTokens {
                access: answer.access_token().secret().clone().into(),
                refresh: answer.refresh_token().map(|token| token.secret().clone().into()),
            }),
            Err(RequestTokenError::ServerResponse(refusal)) => {
                let refusal = refusal.to_string();
                Err(unauthenticated(format!(
                    "The provider refused the sign-in: {refusal:.MAX_QUOTED_CHARS$}"
                )))
            }
            Err(RequestTokenError::Request(error)) => Err(self.unreachable(&error)),
            // The parser's own message could quote a token.
            Err(_) => Err(self.unreachable(&Error::invalid("Its answer is neither tokens nor a refusal"))),
        }
    }

    /// Anyone can start a sign-in, so the cause goes to the log alone.
    fn unreachable(&self, error: &Error) -> Error {
        tracing::warn!(issuer = self.issuer(), %error, "Cannot sign in through an OIDC provider");
        Error::unavailable(format!("Cannot sign in through {}; the server's log says why", self.issuer()))
    }
}

impl<'c> AsyncHttpClient<'c> for Provider {
    type Error = Error;
    type Future = BoxFuture<'c, Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        self.send(request).boxed()
    }
}
