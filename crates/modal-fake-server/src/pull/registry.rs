//! One image's repository in an OCI registry: its manifests and its blobs.

use std::{collections::BTreeSet, fs::File, io::Seek};

use anyhow::{Context, Result, anyhow, bail, ensure};
use oci_spec::distribution::Reference;
use reqwest::{
    Method, StatusCode,
    header::{ACCEPT, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE},
};
use serde::Deserialize;
use tokio::{io::AsyncWriteExt, task::spawn_blocking};

use super::{
    failure::{PullError, Retries, retried},
    manifest::{Blob, Digest, ImageSettings, Manifest},
    platform::Platform,
    session::{Login, Session, document, next_chunk},
};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// The most indexes and manifests that are read in search of this machine's build.
const MAX_DOCUMENTS: usize = 32;

pub(super) struct Repository {
    session: Session,
    reference: Reference,
}

/// An index has `manifests`. An image's manifest has the other two.
#[derive(Deserialize)]
struct ManifestOrIndex {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<ImageSettings>,
}

impl Repository {
    pub fn new(reference: &str, login: Option<Login>) -> Result<Self> {
        let reference: Reference = reference.parse().context("this is not an image's name")?;
        Ok(Self { session: Session::new(&reference, login)?, reference })
    }

    /// The name in full, however it was abbreviated.
    pub fn name(&self) -> String {
        self.reference.whole()
    }

    pub fn pinned_digest(&self) -> Result<Option<Digest>> {
        let digest = self.reference.digest().map(|digest| Digest::try_from(digest.to_owned()));
        digest.transpose().map_err(|problem| anyhow!(problem))
    }

    /// What the name stands for now. Registries do not count a HEAD as a pull.
    pub async fn resolve(&self) -> Result<Digest, PullError> {
        let name = self.reference.digest().or(self.reference.tag()).unwrap_or("latest");
        let path = format!("manifests/{name}");
        let resolve = || async {
            match self.session.send(Method::HEAD, &path, accepting_manifests()).await {
                Ok(reply) => {
                    let stated = reply.headers().get("docker-content-digest");
                    let stated = stated.and_then(|it| it.to_str().ok()?.to_owned().try_into().ok());
                    if let Some(digest) = stated {
                        return Ok(digest);
                    }
                }
                Err(failure) if failure.is_transient() => return Err(failure),
                // Only the reply to a GET says why.
                Err(_) => {}
            }
            Ok(Digest::of(&self.get(&path).await?))
        };
        let current = retried(resolve).await?;
        Ok(self.pinned_digest()?.unwrap_or(current))
    }

    /// The build for this machine that `digest` is, or leads to.
    pub async fn manifest(&self, digest: &Digest) -> Result<Manifest> {
        let (mut candidates, mut others) = (vec![digest.clone()], BTreeSet::new());
        for _ in 0..MAX_DOCUMENTS {
            let Some(digest) = candidates.pop() else { break };
            let found = self.verified("manifests", &digest).await?;
            match serde_json::from_slice(&found).context("its manifest is not valid")? {
                ManifestOrIndex { manifests: Some(entries), .. } => {
                    let (fitting, foreign): (Vec<_>, Vec<_>) =
                        entries.into_iter().partition(|entry| {
                            entry
                                .platform
                                .as_ref()
                                .is_none_or(|it| it.runs_here() && it.is_baseline())
                        });
                    others.extend(
                        foreign.into_iter().filter_map(|it| Some(it.platform?.to_string())),
                    );
                    // The first that names its platform is taken first, from the end.
                    let mut fitting: Vec<_> = fitting.into_iter().rev().collect();
                    fitting.sort_by_key(|entry| entry.platform.is_some());
                    candidates.extend(fitting.into_iter().map(|entry| entry.digest));
                }
                ManifestOrIndex { config: Some(config), layers, .. } => {
                    let found = self.verified("blobs", &config.digest).await?;
                    let Configuration { platform, config } =
                        serde_json::from_slice(&found).context("its configuration is not valid")?;
                    if platform.runs_here() {
                        let layers = layers.into_iter().map(layer).collect::<Result<_>>()?;
                        return Ok(Manifest { layers, settings: config.unwrap_or_default() });
                    }
                    others.insert(platform.to_string());
                }
                _ => bail!("its manifest is of neither the OCI format nor Docker's second"),
            }
        }
        let others: Vec<_> = others.into_iter().take(MAX_DOCUMENTS).collect();
        bail!(
            "it has no build for {}, only for [{}]",
            Platform::of_this_machine(),
            others.join(", ")
        )
    }

    /// Fills `file`, which is empty and open for appending, checks it, and rewinds it.
    pub async fn download(&self, blob: &Blob, mut file: &File) -> Result<()> {
        let (mut retries, mut furthest) = (Retries::default(), 0);
        while let Err(failure) = self.resume(blob, file).await {
            // A link that keeps dropping still gets there, as long as each try gains something.
            let length = file.metadata()?.len();
            if length > furthest {
                (retries, furthest) = (Retries::default(), length);
            }
            retries.pause_after(failure).await?;
        }
        Ok(file.rewind()?)
    }

    async fn resume(&self, blob: &Blob, file: &File) -> Result<(), PullError> {
        let mut length = file.metadata()?.len();
        if length < blob.size {
            let mut headers = HeaderMap::new();
            if length > 0 {
                headers.insert(RANGE, format!("bytes={length}-").parse().context("a range")?);
            }
            let path = format!("blobs/{}", blob.digest.as_str());
            let mut reply = self.session.send(Method::GET, &path, headers).await?;
            let range = reply.headers().get(CONTENT_RANGE).map(HeaderValue::as_bytes);
            let resumes =
                range.is_some_and(|it| it.starts_with(format!("bytes {length}-").as_bytes()));
            if reply.status() != StatusCode::PARTIAL_CONTENT || !resumes {
                length = 0;
                file.set_len(0)?;
            }
            let mut output = tokio::fs::File::from(file.try_clone()?);
            while let Some(chunk) = next_chunk(&mut reply).await? {
                length += chunk.len() as u64;
                if length > blob.size {
                    return Err(
                        anyhow!("it is longer than the {} bytes promised", blob.size).into()
                    );
                }
                output.write_all(&chunk).await?;
                output.flush().await?;
            }
            if (1..blob.size).contains(&length) {
                return Err(PullError::CutShort(None));
            }
        }
        let (mut content, digest) = (file.try_clone()?, blob.digest.clone());
        let check = move || content.rewind().and_then(|()| digest.matches(content));
        if !spawn_blocking(check).await.context("checking the download")?? {
            file.set_len(0)?;
            return Err(PullError::Corrupt);
        }
        Ok(())
    }

    async fn verified(&self, section: &str, digest: &Digest) -> Result<Vec<u8>, PullError> {
        let path = format!("{section}/{}", digest.as_str());
        retried(|| async {
            let content = self.get(&path).await?;
            digest.matches(&content[..])?.then_some(content).ok_or(PullError::Corrupt)
        })
        .await
    }

    async fn get(&self, path: &str) -> Result<Vec<u8>, PullError> {
        document(self.session.send(Method::GET, path, accepting_manifests()).await?).await
    }
}

fn accepting_manifests() -> HeaderMap {
    HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))])
}

fn layer(Descriptor { media_type, digest, size, .. }: Descriptor) -> Result<Blob> {
    ensure!(
        media_type.contains(".tar"),
        "it is no container image: a layer has the type {media_type:.80}"
    );
    Ok(Blob { digest, size })
}
