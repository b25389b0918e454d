//! Downloads that run inside the sandbox.

use std::{io::ErrorKind, sync::OnceLock, time::Duration};

use futures_util::{StreamExt, stream};

use super::Files;
use crate::{Error, Operation, Outcome, Result};

const SCRIPT: &str = include_str!("fetch.sh");
const FILES_AT_ONCE: usize = 4;
const ATTEMPTS: u32 = 3;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1800);
const PAUSE: Duration = Duration::from_millis(500);

impl Files {
    /// Has the sandbox download files, each an absolute path and a URL, so that their bytes never
    /// pass through this process. The image needs `sh` and `curl`.
    ///
    /// Four files go at once, each over up to 16 connections, in up to three attempts that resume.
    /// A refusal such as 404 is final. A file appears only once it is whole, and its parents are
    /// made. A URL may be signed: it shows in no error, log or process's arguments.
    ///
    /// ```no_run
    /// # async fn example(sandbox: modal_client::Sandbox, signed_url: &str) -> modal_client::Result<()> {
    /// let files = sandbox.files().timeout(std::time::Duration::from_secs(3600));
    /// files.fetch([("/data/weights.bin", signed_url)]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn fetch(
        &self,
        files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<()> {
        let files = checked(files)?;
        // After a failure none is begun, and those under way finish, so they leave no parts behind.
        let failure = &OnceLock::new();
        let all =
            stream::iter(files).for_each_concurrent(FILES_AT_ONCE, |(path, url)| async move {
                if failure.get().is_none()
                    && let Err(error) = self.fetch_one(&path, &url).await
                {
                    failure.get_or_init(|| error);
                }
            });
        let all = async {
            all.await;
            failure.get().cloned().map_or(Ok(()), Err)
        };
        self.container
            .handle
            .session
            .within(Operation::Fetch, self.timeout.unwrap_or(Duration::MAX), all)
            .await
    }

    async fn fetch_one(&self, path: &str, url: &str) -> Result<()> {
        let parent = path.rsplit_once('/').unwrap_or_default().0;
        let parts = format!("{parent}/.fetch-{}", uuid::Uuid::new_v4().simple());
        let mut attempts = 1;
        let failure = loop {
            match self.attempt(path, url, &parts).await {
                Ok(()) => return Ok(()),
                Err(
                    Error::File { kind: ErrorKind::Other, .. } | Error::DeadlineExceeded { .. },
                ) if attempts < ATTEMPTS => {}
                Err(error) => break error,
            }
            tokio::time::sleep(PAUSE * attempts).await;
            attempts += 1;
        };
        // Whether this works or not, the download's failure is what the caller needs.
        let _ = self.remove_all(&parts).await;
        Err(failure)
    }

    async fn attempt(&self, path: &str, url: &str, parts: &str) -> Result<()> {
        let tool = self.clone().timeout(ATTEMPT_TIMEOUT).shell(Operation::Fetch, SCRIPT, path)?;
        let output = tool.command.arg(parts).input(format!("{url}\n")).output().await?;
        // Errors name only the host, since a path can be a credential too.
        let host = host(url).unwrap_or_default();
        let statuses = output.stdout.text();
        let refusal = statuses.lines().find_map(|line| Some((line, final_refusal(line)?)));
        match (refusal, tool.task.judge(&output)) {
            (Some((status, kind)), _) if output.outcome == Outcome::Exited(1) => {
                Err(tool.task.error(kind, format!("{host} answered {status}")))
            }
            (_, Err(Error::File { kind, message, .. })) => {
                let secrets = url.split(['?', '&', '@']).skip(1).filter(|part| part.len() > 8);
                let hide = |text: String, secret| text.replace(secret, "[redacted]");
                let message = secrets.fold(message.replace(url, &host), hide);
                Err(tool.task.error(kind, format!("from {host}: {message}")))
            }
            (_, result) => result,
        }
    }
}

/// The kind of error for an HTTP status that another attempt would only get again.
fn final_refusal(status: &str) -> Option<ErrorKind> {
    match status.parse::<u16>().ok()? {
        401 | 403 => Some(ErrorKind::PermissionDenied),
        404 | 410 => Some(ErrorKind::NotFound),
        // The file has changed since its first part.
        412 => Some(ErrorKind::InvalidData),
        408 | 429 => None,
        400..500 => Some(ErrorKind::InvalidInput),
        _ => None,
    }
}

fn host(url: &str) -> Option<String> {
    // Anything else would need quoting in curl's config file.
    let is_plain = url.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
    let uri = url.parse::<http::Uri>().ok().filter(|_| is_plain)?;
    uri.host().filter(|_| matches!(uri.scheme_str(), Some("http" | "https"))).map(Into::into)
}

fn checked(
    files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<Vec<(String, String)>> {
    let files = super::by_path(files)?.into_iter();
    let check = |(path, url): (String, String)| match host(&url) {
        Some(_) => Ok((path, url)),
        None => {
            let rule = "an http or https URL, with spaces and quotes percent-encoded";
            Err(Error::invalid("url", format!("the one for {path} is not {rule}")))
        }
    };
    files.map(|(path, url)| check((path, url.as_ref().trim().into()))).collect()
}
