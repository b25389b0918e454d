//! Stands in for the object store, where large files go by plain HTTP.
//!
//! As with a signed URL, knowing a URL is the permission to use it.

use std::{collections::HashMap, fs::File, os::unix::fs::FileExt, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{StatusCode, header},
    response::IntoResponse,
    routing::{get, put},
};
use futures_util::TryStreamExt;
use parking_lot::Mutex;

use super::{BLOCK_BYTES, Contents, blocking};
use crate::ids;

/// How long a download's URLs work, in real time.
const DOWNLOAD_LIFETIME: Duration = Duration::from_secs(600);

type Refusal = (StatusCode, String);

#[derive(Debug)]
pub(crate) struct Transfers {
    contents: Arc<Contents>,
    uploads: Mutex<HashMap<String, Expected>>,
    downloads: Arc<Mutex<HashMap<String, Download>>>,
}

#[derive(Debug, Clone)]
struct Expected {
    sha256_hex: String,
    most_bytes: u64,
}

#[derive(Debug, Clone)]
struct Download {
    file: Arc<File>,
    start: u64,
    end: u64,
}

pub(crate) fn routes() -> Router<Arc<Transfers>> {
    Router::new()
        .route("/uploads/{id}", put(upload))
        .route("/downloads/{id}/{block}", get(download))
}

impl Transfers {
    pub fn new(contents: Arc<Contents>) -> Self {
        Self { contents, uploads: Mutex::default(), downloads: Arc::default() }
    }

    /// Returns the blob's id, and the URL to put it to.
    pub fn expect(&self, base_url: &str, sha256_hex: String, most_bytes: u64) -> (String, String) {
        let id = format!("bl-{}", ids::secret());
        self.uploads.lock().insert(id.clone(), Expected { sha256_hex, most_bytes });
        let url = format!("{base_url}/uploads/{id}");
        (id, url)
    }

    /// The hash that the blob was declared with.
    pub fn hash_of(&self, blob_id: &str) -> Option<String> {
        Some(self.uploads.lock().get(blob_id)?.sha256_hex.clone())
    }

    /// Returns a URL for each block of the range.
    pub fn offer(&self, base_url: &str, file: File, start: u64, end: u64) -> Vec<String> {
        let (id, downloads) = (ids::secret(), self.downloads.clone());
        let blocks = (end - start).div_ceil(BLOCK_BYTES);
        let urls = (0..blocks).map(|block| format!("{base_url}/downloads/{id}/{block}")).collect();
        downloads.lock().insert(id.clone(), Download { file: file.into(), start, end });
        tokio::spawn(async move {
            tokio::time::sleep(DOWNLOAD_LIFETIME).await;
            downloads.lock().remove(&id);
        });
        urls
    }
}

async fn upload(
    State(transfers): State<Arc<Transfers>>,
    Path(id): Path<String>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let expected = transfers.uploads.lock().get(&id).cloned().ok_or_else(unknown)?;
    let contents = &transfers.contents;
    let (mut upload, mut body) = (contents.begin().map_err(broken)?, body.into_data_stream());
    while let Some(data) = body.try_next().await.map_err(broken)? {
        upload.write(&data).map_err(broken)?;
        if upload.length > expected.most_bytes {
            return Err((StatusCode::BAD_REQUEST, "more bytes than were declared".into()));
        }
    }
    let etag = format!("\"{}\"", upload.md5_hex());
    if contents.keep(upload).map_err(broken)? != expected.sha256_hex {
        return Err((
            StatusCode::BAD_REQUEST,
            "the content does not have the declared hash".into(),
        ));
    }
    Ok(([(header::ETAG, etag)], id))
}

async fn download(
    State(transfers): State<Arc<Transfers>>,
    Path((id, block)): Path<(String, u32)>,
) -> Result<Vec<u8>, Refusal> {
    let Download { file, start, end } =
        transfers.downloads.lock().get(&id).cloned().ok_or_else(unknown)?;
    let offset = start + u64::from(block) * BLOCK_BYTES;
    let mut data = vec![0; end.saturating_sub(offset).min(BLOCK_BYTES) as usize];
    blocking(move || file.read_exact_at(&mut data, offset).map(|()| data)).await.map_err(broken)
}

fn unknown() -> Refusal {
    (StatusCode::FORBIDDEN, "this URL was not issued, or has expired".into())
}

fn broken(error: impl ToString) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}
