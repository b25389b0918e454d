//! Ports on the host's loopback that lead to a port in a sandbox.

use std::{io, sync::Arc};

use modal_proto::api::{
    PortSpec, SandboxTcpEvent, TunnelData, TunnelType, sandbox_event::EventOneof as Event,
};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio_rustls::TlsAcceptor;

use crate::{
    network::{Gateway, SOURCE_IP, TUNNEL_HOST, accept_all, free_port},
    runner::Task,
};

/// It closes with the sandbox.
pub(crate) async fn open_tunnel(
    gateway: &Gateway,
    task: &Arc<Task>,
    spec: &PortSpec,
) -> io::Result<TunnelData> {
    let protocol = if spec.tunnel_type() == TunnelType::H2 { "h2" } else { "http/1.1" };
    let entrance = |tls| listen(task.clone(), spec.port as u16, tls);
    let port = entrance(Some(gateway.authority()?.acceptor(protocol)?)).await?;
    let unencrypted_port = if spec.unencrypted { Some(entrance(None).await?) } else { None };
    Ok(TunnelData {
        host: TUNNEL_HOST.into(),
        port,
        unencrypted_host: unencrypted_port.map(|_| TUNNEL_HOST.into()),
        unencrypted_port,
        container_port: spec.port,
    })
}

async fn listen(task: Arc<Task>, inner_port: u16, tls: Option<TlsAcceptor>) -> io::Result<u32> {
    let ((listener, port), stopping) = (free_port().await?, task.stopping());
    let serve = move |stream| {
        let (task, tls) = (task.clone(), tls.clone());
        task.stopping().run_until_cancelled_owned(async move {
            let _busy = task.activity.begin();
            match tls {
                Some(tls) => relay(&task, inner_port, tls.accept(stream).await?).await,
                None => relay(&task, inner_port, stream).await,
            }
        })
    };
    tokio::spawn(stopping.run_until_cancelled_owned(accept_all(listener, serve)));
    Ok(port.into())
}

async fn relay(
    task: &Task,
    port: u16,
    mut outer: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let begun =
        SandboxTcpEvent { source_ip: SOURCE_IP.into(), port: port.into(), ..Default::default() };
    let ongoing = task.events.begin(Event::Tcp(begun));
    let copy = async { copy_bidirectional(&mut outer, &mut task.main.connect(port).await?).await };
    let result = copy.await;
    if let Event::Tcp(event) = &mut *ongoing.event.lock() {
        (event.bytes_in, event.bytes_out) = result.as_ref().ok().copied().unzip();
        event.error_reason = result.as_ref().err().map(ToString::to_string);
    }
    result.map(drop)
}
