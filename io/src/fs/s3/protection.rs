//! What a bucket's policy may demand of each write: encryption, under a certain key, and a checksum.

use mayflow_protocol::{
    Error, Result,
    settings::{OUTPUT_CHECKSUMS, OUTPUT_ENCRYPTION, OUTPUT_KMS_KEY, Settings},
};
use object_store::aws::{AmazonS3Builder, Checksum};

/// Longer than the ARN of any key or alias.
const MAX_KEY_BYTES: usize = 512;

/// The headers that a write carries. By default it has none, and the bucket's own encryption applies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Protection {
    encryption: Option<String>,
    kms_key: Option<String>,
    has_checksums: bool,
}

impl Protection {
    /// That of a job's output.
    pub fn of_output(settings: &Settings) -> Self {
        let kms_key = settings.get(&OUTPUT_KMS_KEY).map(str::to_owned);
        let encryption = settings.get(&OUTPUT_ENCRYPTION).or(kms_key.as_ref().map(|_| "aws:kms"));
        Self { encryption: encryption.map(str::to_owned), kms_key, has_checksums: settings.get(&OUTPUT_CHECKSUMS) }
    }

    /// That of the store's bucket, which every process has from its variables.
    pub(crate) fn of_store() -> Result<Self> {
        let mut settings = Settings::default();
        for (variable, setting) in [
            ("MAYFLOW_STORE_ENCRYPTION", OUTPUT_ENCRYPTION.name),
            ("MAYFLOW_STORE_KMS_KEY", OUTPUT_KMS_KEY.name),
            ("MAYFLOW_STORE_CHECKSUMS", OUTPUT_CHECKSUMS.name),
        ] {
            if let Some(value) = std::env::var(variable).ok().filter(|value| !value.is_empty()) {
                let renamed = |error: Error| Error::invalid(error.to_string().replace(setting, variable));
                settings.set(setting, &value).map_err(renamed)?;
            }
        }
        let protection = Self::of_output(&settings);
        protection.check().map_err(|error| error.context("MAYFLOW_STORE_KMS_KEY"))?;
        Ok(protection)
    }

    /// Fails if S3 would refuse it, whatever the bucket.
    pub fn check(&self) -> Result<()> {
        let Some(key) = &self.kms_key else { return Ok(()) };
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) || !key.chars().all(|c| c.is_ascii_graphic()) {
            return Err(Error::invalid("a KMS key is named by its ARN, its ID or its alias, with no spaces"));
        }
        if self.encryption.as_deref() == Some("AES256") {
            return Err(Error::invalid("AES256 uses no KMS key. Set the encryption to aws:kms, or leave it out"));
        }
        Ok(())
    }

    /// This, with whatever it leaves out taken from `general`.
    pub(super) fn over(&self, general: &Self) -> Self {
        let encrypting = if self.encryption.is_some() { self } else { general };
        Self { has_checksums: self.has_checksums || general.has_checksums, ..encrypting.clone() }
    }

    pub(super) fn configure(&self, mut builder: AmazonS3Builder) -> object_store::Result<AmazonS3Builder> {
        for (key, value) in [("aws_server_side_encryption", &self.encryption), ("aws_sse_kms_key_id", &self.kms_key)] {
            if let Some(value) = value {
                builder = builder.with_config(key.parse()?, value);
            }
        }
        Ok(if self.has_checksums { builder.with_checksum_algorithm(Checksum::SHA256) } else { builder })
    }
}
