//! HTTPS routes: the proxy poses as the server, sets headers, and passes each request on.

use std::{
    io::{self, Read, Write},
    sync::{Arc, LazyLock},
};

use axum::{body::Body, response::IntoResponse};
use http::{Request, Response, StatusCode, header::HOST, uri::Authority};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Egress, Gateway, acceptor, relay};
use crate::{
    executor::{Container, OpenMode},
    model::Variables,
};

/// In the sandbox: its own authority, and then those of its image.
const BUNDLE: &str = "/etc/modal-ca-bundle.pem";
const IMAGE_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
const MAX_BUNDLE_BYTES: u64 = 16 << 20;
const BUNDLE_VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
];

static HOST_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub(super) fn trust_variables() -> Variables {
    BUNDLE_VARIABLES.into_iter().map(|name| (name.into(), BUNDLE.into())).collect()
}

pub(crate) async fn install_trust(container: &Container, egress: &Egress) -> io::Result<()> {
    let Some(signer) = &egress.signer else { return Ok(()) };
    let mut bundle = signer.certificate_pem().into_bytes();
    if let Ok(file) = container.read(IMAGE_BUNDLE).await {
        file.take(MAX_BUNDLE_BYTES).read_to_end(&mut bundle)?;
    }
    container.make_directory("/etc").await?;
    let mode = OpenMode { write: true, create: true, truncate: true, ..OpenMode::default() };
    container.open(BUNDLE, mode).await?.write_all(&bundle)
}

/// One `CONNECT` that an HTTPS route matches.
pub(super) struct Interception {
    pub gateway: Arc<Gateway>,
    pub egress: Arc<Egress>,
    pub host: String,
    pub port: u16,
}

impl Interception {
    pub async fn serve(self, client: OnUpgrade) -> io::Result<()> {
        let signer = self.egress.signer.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
        let (certificate, key) = signer.issue(&[&self.host])?;
        let client = TokioIo::new(client.await.map_err(io::Error::other)?);
        let client = acceptor(&certificate, &key, &["http/1.1"])?.accept(client).await?;
        relay::serve(client, |request| self.answer(request)).await
    }

    async fn answer(&self, mut request: Request<Incoming>) -> io::Result<Response<Body>> {
        // Looked up for each request, since the policy may have been replaced.
        let headers = self.egress.policy().headers_for(&self.host, self.port);
        let headers = headers.ok_or(io::ErrorKind::PermissionDenied)?;
        if !self.is_addressed(&request) {
            let problem = "the Host header names another domain than the connection does\n";
            return Ok((StatusCode::MISDIRECTED_REQUEST, problem).into_response());
        }
        request.headers_mut().extend(headers);
        let unreachable =
            |error| (StatusCode::BAD_GATEWAY, format!("{}: {error}\n", self.host)).into_response();
        Ok(self.forward(request).await.unwrap_or_else(unreachable))
    }

    /// Or a server that hosts several domains could be made to show one's secret to another.
    fn is_addressed(&self, request: &Request<Incoming>) -> bool {
        let is_ours = |to: &Authority| to.host().eq_ignore_ascii_case(&self.host);
        let hosts: Vec<_> = request.headers().get_all(HOST).iter().collect();
        matches!(hosts[..], [host] if Authority::try_from(host.as_bytes()).is_ok_and(|to| is_ours(&to)))
            && request.uri().authority().is_none_or(is_ours)
    }

    async fn forward(&self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        if let Some(stand_in) = self.gateway.stand_ins.get(&self.host) {
            return relay::forward(request, TcpStream::connect(stand_in).await?).await;
        }
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        let server = TcpStream::connect((&*self.host, self.port)).await?;
        relay::forward(request, self.connector()?.connect(name, server).await?).await
    }

    /// Trusts what the host does, and the fake's own tunnels.
    fn connector(&self) -> io::Result<TlsConnector> {
        let mut roots = HOST_ROOTS.clone();
        let tunnels = CertificateDer::from_pem_file(&self.gateway.authority()?.file);
        roots.add_parsable_certificates(tunnels);
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
    }
}
