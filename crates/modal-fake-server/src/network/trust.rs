//! Makes programs trust the fake's authorities, besides the roots that they trusted before.

use std::{
    env, fs, io,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use pem::{EncodeConfig, LineEnding, Pem};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs, pki_types::CertificateDer};
use tokio_rustls::TlsConnector;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

use super::Authority;
use crate::{model::Variables, store::Store};

/// The roots that every container trusts, as a name in `/etc` and as a path.
pub(super) const BUNDLE_NAME: &str = "modal-ca-bundle.pem";
pub(crate) const BUNDLE: &str = "/etc/modal-ca-bundle.pem";

/// Each names a file of roots for some program or library.
pub(super) const TRUST_VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
];

/// This machine's roots, and Mozilla's, which a variable would take away from users of `certifi`.
static PUBLIC_ROOTS: LazyLock<Vec<CertificateDer<'static>>> = LazyLock::new(|| {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.extend_from_slice(TLS_SERVER_ROOT_CERTS);
    roots.sort_unstable_by(|one, other| one.cmp(other));
    roots.dedup();
    roots
});

pub(super) fn public_roots() -> impl Iterator<Item = CertificateDer<'static>> {
    PUBLIC_ROOTS.iter().cloned()
}

pub(super) fn public_roots_pem() -> &'static str {
    static PEM: LazyLock<String> = LazyLock::new(|| {
        let blocks: Vec<_> = public_roots().map(|root| Pem::new("CERTIFICATE", &*root)).collect();
        pem::encode_many_config(&blocks, EncodeConfig::new().set_line_ending(LineEnding::LF))
    });
    &PEM
}

pub(super) fn container_variables() -> Variables {
    TRUST_VARIABLES.into_iter().map(|name| (name.into(), BUNDLE.into())).collect()
}

/// The variables for a program on the host. Where this process has one set, its roots are kept.
pub(super) fn host_variables(authority: &Authority, store: &Store) -> io::Result<Variables> {
    let mut variables = Variables::new();
    for name in TRUST_VARIABLES {
        let mut bundle = match env::var_os(name).and_then(|path| fs::read(path).ok()) {
            Some(own) => own,
            // Node adds this file to its own roots. The others use it in place of theirs.
            None if name == "NODE_EXTRA_CA_CERTS" => Vec::new(),
            None => public_roots_pem().into(),
        };
        bundle.extend(format!("\n{}", authority.certificate_pem()).bytes());
        let path: PathBuf = store.path()?.join(name.to_lowercase()).with_extension("pem");
        fs::write(&path, bundle)?;
        variables.insert(name.into(), path.display().to_string());
    }
    Ok(variables)
}

pub(super) fn connector(
    trusted: impl IntoIterator<Item = CertificateDer<'static>>,
) -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}
