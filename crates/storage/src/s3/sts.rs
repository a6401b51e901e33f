//! Session credentials from STS, held to a set of folders by a session policy.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use sandur_core::error::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{S3, amazon_endpoint};
use crate::Credential;
use crate::credential::{Permit, not_delegated, service_failed};
use crate::transport::{check_header_text, form_request};

/// The most that AWS grants when the caller is itself a role.
const SESSION_SECONDS: &str = "3600";
const MAX_POLICY_BYTES: usize = 2048;

const ACCESS_KEY_ID: &str = "s3.access-key-id";
const SECRET_ACCESS_KEY: &str = "s3.secret-access-key";
const SESSION_TOKEN: &str = "s3.session-token";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    assume_role_result: AssumedRole,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AssumedRole {
    credentials: Session,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Session {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: DateTime<Utc>,
}

impl Session {
    /// MinIO's token is a JWT that holds the policy. A proxy may replace the `Server` header, but not this.
    fn is_from_minio(&self) -> bool {
        let claims = self.session_token.split('.').nth(1);
        let claims = claims.and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
        let claims = claims.and_then(|claims| serde_json::from_slice::<Value>(&claims).ok());
        claims.is_some_and(|claims| claims.get("sessionPolicy").is_some())
    }
}

impl S3 {
    pub fn has_sts(&self) -> bool {
        self.settings.sts != Some(false) && (self.settings.role_arn.is_some() || !self.service.is_amazon())
    }

    pub async fn assume_role(&self, permits: &[Permit]) -> Result<Credential> {
        if !self.has_sts() {
            return Err(not_delegated(match self.settings.sts {
                Some(false) => "The connection has `s3.sts` off. Ask for remote signing instead",
                _ => "The connection has no `s3.role-arn` to assume. Set one, or ask for remote signing",
            }));
        }
        let is_minio = self.is_minio.load(Ordering::Relaxed);
        let mut session = self.new_session(permits, is_minio).await?;
        if !is_minio && session.is_from_minio() {
            // That session lacks MinIO's own statement, so nobody gets it.
            self.is_minio.store(true, Ordering::Relaxed);
            session = self.new_session(permits, true).await?;
        }
        let expires_ms = session.expiration.timestamp_millis();
        let config = [
            (ACCESS_KEY_ID, session.access_key_id),
            (SECRET_ACCESS_KEY, session.secret_access_key),
            (SESSION_TOKEN, session.session_token),
            ("s3.session-token-expires-at-ms", expires_ms.to_string()),
        ];
        Ok(Credential::new(config, expires_ms, "client.refresh-credentials-endpoint"))
    }

    async fn new_session(&self, permits: &[Permit], is_minio: bool) -> Result<Session> {
        // Long paths may leave no room for the patterns of delete files, without which all else still works.
        let policy = self
            .session_policy(permits, is_minio, true)
            .or_else(|_| self.session_policy(permits, is_minio, false))?;
        let mut fields = vec![
            ("Action", "AssumeRole"),
            ("Version", "2011-06-15"),
            ("RoleSessionName", "sandur"),
            ("DurationSeconds", SESSION_SECONDS),
            ("Policy", &policy),
        ];
        fields.extend(self.settings.role_arn.as_deref().map(|role| ("RoleArn", role)));
        fields.extend(self.settings.external_id.as_deref().map(|id| ("ExternalId", id)));
        let endpoint = match &self.settings.sts_endpoint {
            Some(endpoint) => endpoint.clone(),
            None if self.service.is_amazon() => amazon_endpoint("sts", &self.service.region)?,
            None => self.service.endpoint.clone(),
        };
        let mut request = form_request(endpoint.url().as_str(), &fields)?;
        AwsAuthorizer::new(&*self.own_credential().await?, "sts", &self.service.region)
            .try_authorize(&mut request, None)
            .map_err(Error::internal)?;
        let session = self.transport.fetch(request).await.and_then(|answer| read_session(answer.body()));
        session.map_err(|error| {
            let remedy = self.remedy_for(error.message());
            service_failed(error.context("STS AssumeRole failed"), remedy)
        })
    }

    fn remedy_for(&self, refusal: &str) -> &'static str {
        if refusal.contains("PackedPolicyTooLarge") {
            return "The policy for the table's folders and the session tags of the connection's identity are \
                    together too large for STS. Use fewer or shorter folders, or an identity with fewer tags";
        }
        if self.service.is_amazon() {
            return "Check the connection's keys, that `s3.role-arn` trusts its identity, and `s3.external-id`";
        }
        "If the store has no STS, set `s3.sts` to false and ask for remote signing"
    }

    fn session_policy(&self, permits: &[Permit], is_minio: bool, with_delete_files: bool) -> Result<String> {
        // Other partitions than `aws` show in the role's ARN, such as `arn:aws-us-gov:iam::…`.
        let partition = self.settings.role_arn.as_deref().and_then(|role| role.split(':').nth(1));
        let partition = if self.service.is_amazon() { partition.unwrap_or("aws") } else { "aws" };
        let mut prefixes: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut readable = Vec::new();
        let mut writable = Vec::new();
        let mut logs = Vec::new();
        for permit in permits {
            let bucket = format!("arn:{partition}:s3:::{}", permit.folder.authority());
            let keys = self.pattern_for(permit)?;
            if permit.writable { &mut writable } else { &mut readable }.push(format!("{bucket}/{keys}"));
            if with_delete_files && permit.takes_delete_files {
                writable.push(format!("{bucket}/{keys}-deletes.p*"));
                logs.push(format!("{bucket}/{}_delta_log/*", keys.strip_suffix('*').unwrap_or(&keys)));
            }
            prefixes.entry(bucket).or_default().push(keys);
        }
        let listing = |(bucket, prefixes): (&String, &Vec<String>)| {
            json!({
                "Effect": "Allow",
                "Action": ["s3:ListBucket"],
                "Resource": [bucket],
                "Condition": {"StringLike": {"s3:prefix": prefixes}},
            })
        };
        let mut statements: Vec<_> = prefixes.iter().map(listing).collect();
        let write = [
            "s3:GetObject",
            "s3:PutObject",
            "s3:DeleteObject",
            "s3:AbortMultipartUpload",
            "s3:ListMultipartUploadParts",
        ];
        for (actions, resources) in [(&["s3:GetObject"][..], readable), (&write, writable)] {
            if !resources.is_empty() {
                statements.push(json!({"Effect": "Allow", "Action": actions, "Resource": resources}));
            }
        }
        if !logs.is_empty() {
            let actions = ["s3:PutObject", "s3:DeleteObject"];
            statements.push(json!({"Effect": "Deny", "Action": actions, "Resource": logs}));
        }
        if is_minio {
            // Before 2025.10, a session may make itself a key without this policy unless that is denied
            // (GHSA-jjjj-jwhf-8rgr). Only for MinIO, since Ceph refuses a policy with an action that it doesn't know.
            // RustFS, whose tokens look alike, refuses a statement without a resource.
            statements.push(json!({"Effect": "Deny", "Action": ["admin:*"], "Resource": ["arn:aws:s3:::*"]}));
        }
        if self.service.is_amazon() {
            // For buckets encrypted with KMS. It works only inside an S3 request that is allowed above.
            // Any key, since older files may have another than the connection's.
            let mut actions = vec!["kms:Decrypt"];
            if permits.iter().any(|permit| permit.writable) {
                actions.push("kms:GenerateDataKey");
            }
            statements.push(json!({
                "Effect": "Allow",
                "Action": actions,
                "Resource": "*",
                "Condition": {"StringLike": {"kms:ViaService": "s3.*"}},
            }));
        }
        let policy = json!({"Version": "2012-10-17", "Statement": statements}).to_string();
        let policy = ascii_json(&policy);
        if policy.len() > MAX_POLICY_BYTES {
            return Err(not_delegated(format!(
                "The table's folders need a session policy of {} bytes, and STS takes {MAX_POLICY_BYTES}",
                policy.len()
            )));
        }
        Ok(policy)
    }

    /// The pattern that matches the keys in a folder. Only AWS is known to have escapes for wildcards.
    fn pattern_for(&self, permit: &Permit) -> Result<String> {
        let mut pattern = String::new();
        for character in permit.key_prefix().chars() {
            match character {
                '*' | '?' | '$' if self.service.is_amazon() => pattern.extend(['$', '{', character, '}']),
                '*' | '?' | '$' => {
                    return Err(not_delegated(format!(
                        "The folder {} has `{character}` in its name, which this store's policies could take \
                         for a wildcard or a variable. Use a folder without `*`, `?` and `$`",
                        permit.folder
                    )));
                }
                _ => pattern.push(character),
            }
        }
        Ok(pattern + "*")
    }
}

/// The same JSON in ASCII: STS refuses a policy with characters beyond Latin-1.
fn ascii_json(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

fn read_session(xml: &[u8]) -> Result<Session> {
    let answer: Answer =
        quick_xml::de::from_reader(xml).map_err(|_| Error::invalid("the answer holds no credentials"))?;
    let session = answer.assume_role_result.credentials;
    check_header_text("AccessKeyId", Some(&session.access_key_id))?;
    check_header_text("SessionToken", Some(&session.session_token))?;
    Ok(session)
}

/// The keys of a session that [`S3::assume_role`] made.
pub(super) fn keys_of(session: &Credential) -> AwsCredential {
    let value = |name| session.config.get(name).map(|secret| secret.expose().to_owned());
    AwsCredential {
        key_id: value(ACCESS_KEY_ID).unwrap_or_default(),
        secret_key: value(SECRET_ACCESS_KEY).unwrap_or_default(),
        token: value(SESSION_TOKEN),
    }
}
