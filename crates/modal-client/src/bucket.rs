//! Cloud buckets, mounted as directories.

use std::collections::HashSet;

use modal_proto::api::{self, cloud_bucket_mount::BucketType};

use crate::{Error, Result, Secret, app::AppRef, check};

/// A bucket in Amazon S3, Cloudflare R2 or Google Cloud Storage. The fake mounts none.
///
/// ```
/// use modal_client::{Bucket, SandboxOptions, Secret};
///
/// let bucket = Bucket::new("datasets").secret(Secret::from_name("aws")).key_prefix("2026/");
/// let options = SandboxOptions::new().bucket("/data", bucket.read_only());
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Bucket {
    mount: api::CloudBucketMount,
    secret: Option<Secret>,
}

impl Bucket {
    /// The bucket with this name, in S3 unless it is given an [`endpoint`](Self::endpoint).
    pub fn new(name: impl Into<String>) -> Self {
        let mount = api::CloudBucketMount { bucket_name: name.into(), ..Default::default() };
        Self { mount, secret: None }
    }

    /// Sets the credentials, such as `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`.
    pub fn secret(self, secret: Secret) -> Self {
        Self { secret: Some(secret), ..self }
    }

    /// Has Modal assume this AWS role through OIDC, in place of a secret.
    pub fn role_arn(mut self, arn: impl Into<String>) -> Self {
        self.mount.oidc_auth_role_arn = Some(arn.into());
        self
    }

    /// Sets the store's URL, whose host tells R2 and Google's from one that speaks as S3 does.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.mount.bucket_endpoint_url = Some(url.into());
        self
    }

    /// Mounts only the keys with this prefix, which ends in `/`.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.mount.key_prefix = Some(prefix.into());
        self
    }

    /// Mounts it so that writes fail.
    pub fn read_only(mut self) -> Self {
        self.mount.read_only = true;
        self
    }

    /// Agrees to pay for requests, with the account of the [`secret`](Self::secret).
    pub fn requester_pays(mut self) -> Self {
        self.mount.requester_pays = true;
        self
    }

    /// Names the bucket in each URL's path, and not in its host.
    pub fn force_path_style(mut self) -> Self {
        self.mount.force_path_style = true;
        self
    }

    /// `taken` holds the paths of other mounts, and gains this one.
    pub(crate) fn check(&self, path: &str, taken: &mut HashSet<String>) -> Result<()> {
        check::not_blank("bucket", &self.mount.bucket_name)?;
        if !taken.insert(check::below_root("bucket", path)?) {
            return Err(Error::invalid("bucket", format!("something else is mounted at {path}")));
        }
        if self.mount.requester_pays && self.secret.is_none() {
            return Err(Error::invalid("bucket", "requester_pays needs a secret"));
        }
        if self.mount.key_prefix.as_ref().is_some_and(|prefix| !prefix.ends_with('/')) {
            return Err(Error::invalid("key_prefix", "it does not end in `/`"));
        }
        if let Some(secret) = &self.secret {
            secret.check()?;
        }
        self.kind().map(drop)
    }

    pub(crate) async fn mount(&self, app: &AppRef, path: &str) -> Result<api::CloudBucketMount> {
        Ok(api::CloudBucketMount {
            mount_path: check::below_root("bucket", path)?,
            bucket_type: self.kind()?.into(),
            credentials_secret_id: match &self.secret {
                Some(secret) => secret.store(app).await?.id,
                None => String::new(),
            },
            ..self.mount.clone()
        })
    }

    fn kind(&self) -> Result<BucketType> {
        let Some(url) = &self.mount.bucket_endpoint_url else { return Ok(BucketType::S3) };
        let url = url.parse::<http::Uri>().ok().filter(|url| url.scheme().is_some());
        match url.as_ref().and_then(http::Uri::host).map(str::to_lowercase) {
            Some(host) if host.ends_with("r2.cloudflarestorage.com") => Ok(BucketType::R2),
            Some(host) if host.ends_with("storage.googleapis.com") => Ok(BucketType::Gcp),
            Some(_) => Ok(BucketType::S3),
            None => Err(Error::invalid("endpoint", "it is not a URL such as https://host")),
        }
    }
}
