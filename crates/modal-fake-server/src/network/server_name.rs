//! The name that a TLS client gives its server, by which domain rules go.

use std::{io, time::Duration};

use rustls::server::Acceptor;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};

use super::addresses::canonical_name;

/// A client that stays silent for this long waits for its server to speak first, and so is not TLS.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_HELLO_BYTES: usize = 64 << 10;

/// Reads into `received` until it holds the client's first message, or something that is not TLS.
pub(super) async fn read(
    client: &mut (impl AsyncRead + Unpin),
    received: &mut Vec<u8>,
) -> io::Result<Option<String>> {
    while is_incomplete(received) && received.len() < MAX_HELLO_BYTES {
        received.reserve(4096);
        let count = timeout(PATIENCE, client.read_buf(received)).await.unwrap_or(Ok(0))?;
        if count == 0 {
            break;
        }
    }
    Ok(parse(received))
}

pub(super) fn parse(bytes: &[u8]) -> Option<String> {
    acceptor_with(bytes)?.accept().ok()??.client_hello().server_name().map(canonical_name)
}

fn is_incomplete(bytes: &[u8]) -> bool {
    acceptor_with(bytes).is_some_and(|mut acceptor| matches!(acceptor.accept(), Ok(None)))
}

fn acceptor_with(mut bytes: &[u8]) -> Option<Acceptor> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() && acceptor.read_tls(&mut bytes).ok()? > 0 {}
    Some(acceptor)
}
