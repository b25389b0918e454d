//! The local terminal, while a remote one stands in for it.

use std::{convert::Infallible, env, io};

use modal_client::{Pty, Terminal};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The local window, whose changes of size are kept from its creation on.
pub(super) struct Window(Signal);

impl Window {
    pub fn watch() -> io::Result<Self> {
        signal(SignalKind::window_change()).map(Self)
    }

    /// A remote terminal like the local one.
    pub fn pty(&self) -> Pty {
        let pty = size().map(|(rows, columns)| Pty::new(rows, columns)).unwrap_or_default();
        if let Ok(term) = env::var("TERM") { pty.term(term) } else { pty }
    }

    /// Gives the terminal of a command each new size.
    pub async fn follow(&mut self, terminal: Terminal) -> Infallible {
        while self.0.recv().await.is_some() {
            let Some((rows, columns)) = size() else { continue };
            // The old size is no reason to end a session, nor to write into its screen.
            let _ = terminal.resize(rows, columns).await;
        }
        std::future::pending().await
    }
}

fn size() -> Option<(u16, u16)> {
    let size = tcgetwinsize(io::stdin()).ok()?;
    (size.ws_row > 0 && size.ws_col > 0).then_some((size.ws_row, size.ws_col))
}

/// Passes every key through, Ctrl-C included, until it is dropped.
pub(super) struct RawMode(Termios);

impl RawMode {
    /// Enters raw mode, unless stdin is no terminal.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
