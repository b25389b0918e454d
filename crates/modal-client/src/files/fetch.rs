//! Downloads that run inside the sandbox.

use std::{io::ErrorKind, sync::OnceLock, time::Duration};

use futures_util::{StreamExt, stream};

use tokio_util::sync::CancellationToken;

use super::{Files, tool::FileOperation};
use crate::{Error, Operation, Outcome, Output, Result};

const SCRIPT: &str = include_str!("fetch.sh");
const FILES_AT_ONCE: usize = 4;
const ATTEMPTS: u32 = 3;
/// How long a timeout is held back, so that the parts are gone when the caller hears of it.
const CLEANUP_GRACE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(500);

impl Files {
    /// Has the sandbox download files, each an absolute path and a URL, so that their bytes never
    /// pass through this process. The image needs `sh` and `curl`.
    ///
    /// Four files go at once, each over up to 16 connections, in up to three attempts that resume.
    /// A refusal such as 404 is final. A file appears only once it is whole, and its parents are
    /// made. An attempt fails once no byte has come for a minute. After a failure, a timeout or a
    /// drop, no part of a file is left. A URL may be signed: it shows in no error, log or process's
    /// arguments.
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
        let (files, this, stop) = (checked(files)?, self.clone(), CancellationToken::new());
        let _stop_on_drop = stop.clone().drop_guard();
        // In a task of its own, which removes the parts even if this future is dropped.
        let mut task = self.container.spawn_tracked(this.fetch_all(files, stop.clone()));
        let limit = self.timeout.unwrap_or(Duration::MAX);
        if let Ok(ended) = tokio::time::timeout(limit, &mut task).await {
            return ended.map_err(|error| Error::io("fetching", error.into()))?;
        }
        stop.cancel();
        let _ = tokio::time::timeout(CLEANUP_GRACE, task).await;
        Err(self.container.handle.session.deadline_exceeded(Operation::Fetch, limit))
    }

    /// After a failure none is begun, and those under way finish.
    async fn fetch_all(self, files: Vec<(String, String)>, stop: CancellationToken) -> Result<()> {
        let (this, failure, stop) = (&Self { timeout: None, ..self }, &OnceLock::new(), &stop);
        let fetch = |(path, url): (String, String)| async move {
            if failure.get().is_none()
                && !stop.is_cancelled()
                && let Err(error) = this.fetch_one(&path, &url, stop).await
            {
                failure.get_or_init(|| error);
            }
        };
        stream::iter(files).for_each_concurrent(FILES_AT_ONCE, fetch).await;
        failure.get().cloned().map_or(Ok(()), Err)
    }

    async fn fetch_one(&self, path: &str, url: &str, stop: &CancellationToken) -> Result<()> {
        let parent = path.rsplit_once('/').unwrap_or_default().0;
        let parts = format!("{parent}/.fetch-{}", uuid::Uuid::new_v4().simple());
        let mut attempts = 1;
        let failure = loop {
            let failure = match self.attempt(path, url, &parts, stop).await {
                Ok(()) => return Ok(()),
                Err(error) => error,
            };
            let is_transient = matches!(
                failure,
                Error::File { kind: ErrorKind::Other, .. } | Error::DeadlineExceeded { .. }
            );
            let pause = stop.run_until_cancelled(tokio::time::sleep(PAUSE * attempts));
            if !is_transient || attempts == ATTEMPTS || pause.await.is_none() {
                break failure;
            }
            attempts += 1;
        };
        // Whether this works or not, the download's failure is what the caller needs.
        let _ = self.remove_all(&parts).await;
        Err(failure)
    }

    async fn attempt(
        &self,
        path: &str,
        url: &str,
        parts: &str,
        stop: &CancellationToken,
    ) -> Result<()> {
        let tool = self.shell(Operation::Fetch, SCRIPT, path)?;
        let command = tool.command.arg(parts).input(format!("{url}\n")).kill_on_drop();
        let child = command.spawn().await?;
        let exec = child.exec.clone();
        let mut output = std::pin::pin!(child.wait_with_output());
        if let Some(output) = stop.run_until_cancelled(&mut output).await {
            return judge(&tool.file_operation, &output?, url);
        }
        // Otherwise it could write again after its parts are removed.
        exec.kill().await?;
        Err(tool.file_operation.error(ErrorKind::Interrupted, "it was cancelled"))
    }
}

/// Errors name only the host, since a path can be a credential too.
fn judge(operation: &FileOperation, output: &Output, url: &str) -> Result<()> {
    let host = host(url).unwrap_or_default();
    let statuses = output.stdout.text();
    let refusal = statuses.lines().find_map(|line| Some((line, final_refusal(line)?)));
    match (refusal, operation.judge(output)) {
        (Some((status, kind)), _) if output.outcome == Outcome::Exited(1) => {
            Err(operation.error(kind, format!("{host} answered {status}")))
        }
        (_, Err(Error::File { kind, message, .. })) => {
            let secrets = url.split(['?', '&', '@']).skip(1).filter(|part| part.len() > 8);
            let hide = |text: String, secret| text.replace(secret, "[redacted]");
            let message = secrets.fold(message.replace(url, &host), hide);
            Err(operation.error(kind, format!("from {host}: {message}")))
        }
        (_, result) => result,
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
