//! Why a request for an image failed, and when it is tried again.

use std::time::{Duration, SystemTime};

use reqwest::{StatusCode, header::HeaderValue};

const LOGIN: &str = "REGISTRY_USERNAME and REGISTRY_PASSWORD in the image's Secret";
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
/// A server that asks for a longer wait has refused.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// None of these holds a URL, which after a redirect is a signed one, or the body of an error page,
/// which may be of any length or repeat the login.
#[derive(Debug, thiserror::Error)]
pub(super) enum PullError {
    #[error(transparent)]
    Refused(Refusal),
    #[error("{0} cannot be reached (`--images host` needs no registry)")]
    Unreachable(Party, #[source] reqwest::Error),
    #[error("the download was cut short")]
    CutShort(#[source] Option<reqwest::Error>),
    #[error("what the registry sent does not match its digest")]
    Corrupt,
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Party {
    #[error("the registry")]
    Registry,
    #[error("the registry's token server")]
    TokenServer,
    /// Another host, to which the registry redirected.
    #[error("the registry's storage")]
    Storage,
}

#[derive(Debug, thiserror::Error)]
#[error("{party} {}", self.explanation())]
pub(super) struct Refusal {
    pub party: Party,
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// An error code of the distribution specification, such as `MANIFEST_UNKNOWN`.
    pub code: Option<String>,
}

impl Refusal {
    fn explanation(&self) -> String {
        match (self.status.as_u16(), &self.code) {
            (401 | 403, _) if self.party != Party::Storage => {
                format!("denied access; check the name, and the {LOGIN}")
            }
            (429, _) => {
                format!("limits how often you may pull; try again later, or log in with {LOGIN}")
            }
            (status, Some(code)) => {
                format!(
                    "answered with HTTP status {status}: {}",
                    code.to_lowercase().replace('_', " ")
                )
            }
            (status, None) => format!("answered with HTTP status {status}"),
        }
    }
}

impl PullError {
    pub fn is_transient(&self) -> bool {
        match self {
            // A new request gets a newly signed URL.
            Self::Refused(Refusal {
                party: Party::Storage, status: StatusCode::FORBIDDEN, ..
            }) => true,
            Self::Refused(refusal) => matches!(refusal.status.as_u16(), 408 | 429 | 500..),
            Self::Unreachable(..) | Self::CutShort(_) | Self::Corrupt => true,
            Self::Other(_) => false,
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused(refusal) => refusal.retry_after,
            _ => None,
        }
    }
}

impl From<std::io::Error> for PullError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.into())
    }
}

/// The tries that are left for one piece of work.
#[derive(Default)]
pub(super) struct Retries {
    used: usize,
}

impl Retries {
    /// Waits for the next try, or gives the failure back if there is to be none.
    pub async fn pause_after(&mut self, failure: PullError) -> Result<(), PullError> {
        let pause = RETRY_PAUSES.get(self.used).filter(|_| failure.is_transient());
        let pause = pause.map(|&least| least.max(failure.retry_after().unwrap_or_default()));
        tokio::time::sleep(pause.filter(|pause| *pause <= LONGEST_PAUSE).ok_or(failure)?).await;
        self.used += 1;
        Ok(())
    }
}

pub(super) async fn retried<T, F>(attempt: impl Fn() -> F) -> Result<T, PullError>
where
    F: Future<Output = Result<T, PullError>>,
{
    let mut retries = Retries::default();
    loop {
        match attempt().await {
            Err(failure) => retries.pause_after(failure).await?,
            done => return done,
        }
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date.
pub(super) fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    fn throttled(header: &str) -> PullError {
        PullError::Refused(Refusal {
            party: Party::TokenServer,
            status: StatusCode::TOO_MANY_REQUESTS,
            retry_after: retry_after(&header.parse().unwrap()),
            code: None,
        })
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_waits_as_long_as_the_server_asks_within_reason() {
        let in_half_a_minute = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(31));
        for (header, seconds) in [("3", 3..4), (&in_half_a_minute, 10..32), ("soon", 0..1)] {
            let start = Instant::now();
            Retries::default().pause_after(throttled(header)).await.unwrap();
            assert!(seconds.contains(&start.elapsed().as_secs()), "{header}");
        }
        Retries::default().pause_after(throttled("3600")).await.unwrap_err();
    }
}
