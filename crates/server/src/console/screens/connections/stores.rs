//! The kinds of storage, each with its ways to sign in and the fields of its settings.

use sandur_storage::{Location, Scheme};
use serde_json::Value;

use crate::console::screens::fields::{Field, Input, Section, fields_of};

/// The sign-in with the server's own identity.
pub(super) const DEFAULT_SIGN_IN: &str = "default";
const KEYS_SIGN_IN: &str = "keys";
const YES_OR_NO: Input = Input::Choice(&[("", "Automatic"), ("true", "Yes"), ("false", "No")]);

pub(super) struct Store {
    /// In the address of the form for a new connection.
    pub id: &'static str,
    pub label: &'static str,
    pub scheme: Scheme,
    /// The key of its own settings. Empty if it has none.
    pub part: &'static str,
    /// Where the files are.
    pub place: &'static [Field],
    pub sign_ins: &'static [SignIn],
    pub sections: &'static [Section],
}

pub(super) struct SignIn {
    pub id: &'static str,
    pub label: &'static str,
    pub hint: &'static str,
    pub fields: &'static [Field],
}

impl Store {
    /// The one whose form edits a connection. OneLake's is Azure's, since the API stores a lakehouse as a URL.
    pub fn of(url: &Location) -> &'static Self {
        match url.scheme() {
            Scheme::File => &LOCAL,
            Scheme::S3 => &S3,
            Scheme::Azure => &AZURE,
            Scheme::Gcs => &GCS,
        }
    }

    pub fn label_of(url: &Location) -> &'static str {
        let is_onelake = url.scheme() == Scheme::Azure && url.host().ends_with(".fabric.microsoft.com");
        if is_onelake { ONELAKE.label } else { Self::of(url).label }
    }

    /// That of stored settings. `None` on local disk.
    pub fn sign_in_of(&self, settings: &Value) -> Option<&'static SignIn> {
        let own = &settings[self.part];
        let implied = if own.get("access-key-id").is_some() { KEYS_SIGN_IN } else { DEFAULT_SIGN_IN };
        let id = own["sign-in"].as_str().unwrap_or(implied);
        self.sign_ins.iter().find(|sign_in| sign_in.id == id)
    }

    /// The fields that show while `sign_in` is chosen.
    pub fn fields(&self, sign_in: Option<&SignIn>) -> Vec<Field> {
        let mut fields: Vec<Field> = self.place.to_vec();
        fields.extend_from_slice(sign_in.map(|chosen| chosen.fields).unwrap_or_default());
        fields.extend_from_slice(ACCESS);
        fields.extend(fields_of(self.sections));
        fields
    }
}

pub(super) const STORES: [&Store; 5] = [&S3, &AZURE, &ONELAKE, &GCS, &LOCAL];

pub(super) const ACCESS: &[Field] = &[Field::new(
    "read-only",
    "Read-only",
    Input::Flag,
    "Sandur writes nothing here, and gives no engine access to write here.",
)];

const GENERAL: Section = Section {
    title: "Generated files and limits",
    fields: &[
        Field::new(
            "translation-location",
            "Folder for generated files",
            Input::Location,
            "Where the other format's metadata and repairs go. By default, the warehouse. Changing it moves them.",
        ),
        Field::new(
            "generate-in",
            "A Delta table's generated files",
            Input::Choice(&[
                ("", "Go in the folder for generated files"),
                ("table", "Go in the table's own folder"),
            ]),
            "",
        ),
        Field::new(
            "timeout-seconds",
            "Timeout",
            Input::IN_SECONDS,
            "How long the store may stay silent. By default, 30 seconds.",
        ),
        Field::new(
            "max-file-bytes",
            "Largest file",
            Input::IN_GIB,
            "For plain files that are written through the API. By default, 1 GiB.",
        ),
    ],
};

const fn url(hint: &'static str) -> Field {
    Field::new("url", "Location", Input::Location, hint).required()
}

const LOCAL: Store = Store {
    id: "local",
    label: "Local disk",
    scheme: Scheme::File,
    part: "",
    place: &[url("A folder on the server, such as /data/lake.")],
    sign_ins: &[],
    sections: &[GENERAL],
};

pub(super) const S3: Store = Store {
    id: "s3",
    label: "S3",
    scheme: Scheme::S3,
    part: "s3",
    place: &[
        url("A bucket or a folder in it, such as s3://bucket/lake."),
        Field::new(
            "s3/endpoint",
            "Endpoint",
            Input::Endpoint,
            "For MinIO and other stores. Leave it blank for AWS. Engines are given the same address.",
        ),
        Field::new("s3/region", "Region", Input::Text, "By default, us-east-1."),
    ],
    sign_ins: &[
        SignIn {
            id: KEYS_SIGN_IN,
            label: "Access keys",
            hint: "",
            fields: &[
                Field::new("keys:s3/access-key-id", "Access key id", Input::Text, "").required(),
                Field::new("keys:s3/secret-access-key", "Secret access key", Input::Secret, ""),
                Field::new(
                    "keys:s3/session-token",
                    "Session token",
                    Input::Secret,
                    "Only for temporary keys. A new secret key ends the use of a saved token.",
                ),
            ],
        },
        SignIn {
            id: DEFAULT_SIGN_IN,
            label: "The server's own identity",
            hint: "Its AWS variables, its web identity, or the role of its container or machine.",
            fields: &[],
        },
    ],
    sections: &[
        Section {
            title: "Credentials for engines",
            fields: &[
                Field::new(
                    "s3/role-arn",
                    "Role",
                    Input::Text,
                    "The ARN of the role that Sandur assumes to make credentials. AWS needs one; MinIO doesn't.",
                ),
                Field::new("s3/external-id", "External id", Input::Text, "If the role asks for one."),
                Field::new(
                    "s3/sts",
                    "Use STS",
                    YES_OR_NO,
                    "No, for a store without STS or keys that may not use it.",
                ),
                Field::new(
                    "s3/sts-endpoint",
                    "STS endpoint",
                    Input::Endpoint,
                    "By default the region's on AWS, and the store's endpoint elsewhere.",
                ),
            ],
        },
        Section {
            title: "Encryption and addressing",
            fields: &[
                Field::new(
                    "s3/encryption",
                    "Encryption",
                    Input::Choice(&[
                        ("", "The bucket's default"),
                        ("sse-s3", "SSE-S3"),
                        ("sse-kms", "SSE-KMS"),
                    ]),
                    "",
                ),
                Field::new("s3/kms-key-id", "KMS key", Input::Text, "For SSE-KMS: a key's id or ARN."),
                Field::new(
                    "s3/path-style",
                    "Path-style addresses",
                    YES_OR_NO,
                    "With No, the bucket goes in front of the endpoint's host.",
                ),
            ],
        },
        GENERAL,
    ],
};

const fn authority_host(name: &'static str) -> Field {
    Field::new(name, "Authority host", Input::Endpoint, "Only for Entra ID in another cloud.")
}

const fn identity_endpoint(name: &'static str) -> Field {
    Field::new(name, "Identity endpoint", Input::Endpoint, "Only if the token comes from an unusual address.")
}

const SERVICE_PRINCIPAL: SignIn = SignIn {
    id: "service-principal",
    label: "Service principal",
    hint: "",
    fields: &[
        Field::new("principal:azure/tenant-id", "Tenant id", Input::Text, "").required(),
        Field::new("principal:azure/client-id", "Client id", Input::Text, "").required(),
        Field::new("principal:azure/client-secret", "Client secret", Input::Secret, ""),
        authority_host("principal:azure/authority-host"),
    ],
};

const MANAGED_IDENTITY: SignIn = SignIn {
    id: "managed-identity",
    label: "Managed identity",
    hint: "",
    fields: &[
        Field::new(
            "identity:azure/client-id",
            "Client id",
            Input::Text,
            "Only for a user-assigned identity.",
        ),
        identity_endpoint("identity:azure/identity-endpoint"),
    ],
};

const AZURE_DEFAULT: SignIn = SignIn {
    id: DEFAULT_SIGN_IN,
    label: "The server's own identity",
    hint: "Its Azure variables, or its machine's managed identity.",
    fields: &[
        Field::new("default:azure/tenant-id", "Tenant id", Input::Text, "By default, AZURE_TENANT_ID."),
        Field::new("default:azure/client-id", "Client id", Input::Text, "By default, AZURE_CLIENT_ID."),
        authority_host("default:azure/authority-host"),
        identity_endpoint("default:azure/identity-endpoint"),
    ],
};

const AZURE_SERVICE: Section = Section {
    title: "Service",
    fields: &[
        Field::new(
            "azure/endpoint",
            "Endpoint",
            Input::Endpoint,
            "The Blob service, if it isn't at the usual host.",
        ),
        Field::new(
            "azure/hierarchical",
            "Hierarchical namespace",
            YES_OR_NO,
            "By default, Sandur asks the account.",
        ),
    ],
};

const AZURE: Store = Store {
    id: "azure",
    label: "Azure",
    scheme: Scheme::Azure,
    part: "azure",
    place: &[url("Such as abfss://container@account.dfs.core.windows.net/lake.")],
    sign_ins: &[
        SignIn {
            id: "account-key",
            label: "Account key",
            hint: "",
            fields: &[Field::new("key:azure/account-key", "Key", Input::Secret, "")],
        },
        SignIn {
            id: "sas",
            label: "Shared access signature",
            hint: "",
            fields: &[Field::new(
                "sas:azure/sas-token",
                "SAS token",
                Input::Secret,
                "The part of a SAS URL after the ?.",
            )],
        },
        SERVICE_PRINCIPAL,
        MANAGED_IDENTITY,
        AZURE_DEFAULT,
    ],
    sections: &[AZURE_SERVICE, GENERAL],
};

const ONELAKE: Store = Store {
    id: "onelake",
    label: "OneLake",
    scheme: Scheme::Azure,
    part: "azure",
    place: &[
        Field::new(
            "onelake/workspace",
            "Workspace",
            Input::Text,
            "Its name or its GUID. One with a space in its name needs the GUID.",
        )
        .required(),
        Field::new(
            "onelake/lakehouse",
            "Lakehouse",
            Input::Text,
            "Its name or its GUID, as for the workspace.",
        )
        .required(),
    ],
    sign_ins: &[SERVICE_PRINCIPAL, MANAGED_IDENTITY, AZURE_DEFAULT],
    sections: &[AZURE_SERVICE, GENERAL],
};

const GCS: Store = Store {
    id: "gcs",
    label: "Google Cloud",
    scheme: Scheme::Gcs,
    part: "gcs",
    place: &[url("A bucket or a folder in it, such as gs://bucket/lake.")],
    sign_ins: &[
        SignIn {
            id: "service-account",
            label: "Service account",
            hint: "",
            fields: &[Field::new(
                "account:gcs/service-account-key",
                "Key",
                Input::SecretLines,
                "The text of its JSON key file.",
            )],
        },
        SignIn {
            id: DEFAULT_SIGN_IN,
            label: "The server's own identity",
            hint: "Its Google variables, gcloud's sign-in, or its machine's service account.",
            fields: &[],
        },
    ],
    sections: &[
        Section {
            title: "Service",
            fields: &[
                Field::new("gcs/endpoint", "Endpoint", Input::Endpoint, "By default, Google's."),
                Field::new("gcs/sts-endpoint", "STS endpoint", Input::Endpoint, "By default, Google's."),
            ],
        },
        GENERAL,
    ],
};
