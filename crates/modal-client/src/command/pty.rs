//! Terminals.

use std::sync::Arc;

use modal_proto::api::{PtyInfo, pty_info::PtyType};

use super::{exec::Exec, killer};
use crate::Result;

/// A terminal for a command or a main process. All output then arrives on stdout.
///
/// [`Child::resize`](super::Child::resize) changes a command's size later.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/doc_example.rs"))(async |_, sandbox: modal_client::Sandbox, _| {
/// let pty = modal_client::Pty::new(40, 120);
/// let output = sandbox.command("stty").arg("size").pty(pty).output().await?;
/// assert_eq!(output.stdout, "40 120\r\n");
/// # Ok(()) });
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Pty {
    rows: u16,
    columns: u16,
    term: String,
}

impl Pty {
    /// A terminal of this size.
    pub fn new(rows: u16, columns: u16) -> Self {
        Self { rows, columns, term: "xterm-256color".into() }
    }

    /// Sets `TERM`. Default: `xterm-256color`.
    pub fn term(self, term: impl Into<String>) -> Self {
        Self { term: term.into(), ..self }
    }

    pub(crate) fn to_wire(&self) -> PtyInfo {
        PtyInfo {
            enabled: true,
            winsz_rows: self.rows.into(),
            winsz_cols: self.columns.into(),
            env_term: self.term.clone(),
            pty_type: PtyType::Shell.into(),
            no_terminate_on_idle_stdin: true,
            ..Default::default()
        }
    }
}

/// 24 rows of 80 columns.
impl Default for Pty {
    fn default() -> Self {
        Self::new(24, 80)
    }
}

/// The terminal of a running command. Made by [`Child::terminal`](super::Child::terminal).
#[derive(Debug, Clone)]
pub struct Terminal(pub(super) Arc<Exec>);

impl Terminal {
    /// Changes its size, which sends the command `SIGWINCH`.
    ///
    /// Modal has no call for this, so the image needs `sh`, `grep`, `cut`, `sort` and `stty`.
    pub async fn resize(&self, rows: u16, columns: u16) -> Result<()> {
        let arguments = [killer::mark(&self.0.id), rows.to_string(), columns.to_string()];
        let resize = self.0.container.helper_script(include_str!("resize.sh")).args(arguments);
        resize.output().await?.check().map(drop)
    }
}
