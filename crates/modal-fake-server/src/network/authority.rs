//! Certificate authorities: that of the tunnels, and one for each sandbox whose traffic is decrypted.

use std::{fmt, fs, io, path::PathBuf, sync::Arc};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use super::TUNNEL_HOST;
use crate::store::Store;

/// Its own key is thrown away, so it can never vouch for a name but the loopback's.
pub(crate) struct Authority {
    /// Its certificate, in PEM.
    pub file: PathBuf,
    certificate_pem: String,
    key_pem: String,
}

impl Authority {
    pub fn new(store: &Store) -> io::Result<Self> {
        let signer = Signer::new("modal-fake-server")?;
        let (certificate_pem, key_pem) = signer.issue(&[TUNNEL_HOST, "127.0.0.1"])?;
        let file = store.path()?.join("ca.pem");
        fs::write(&file, signer.certificate_pem())?;
        Ok(Self { file, certificate_pem, key_pem })
    }

    pub fn acceptor(&self, protocol: &str) -> io::Result<TlsAcceptor> {
        acceptor(&self.certificate_pem, &self.key_pem, &[protocol])
    }
}

pub(crate) fn acceptor(
    certificate_pem: &str,
    key_pem: &str,
    protocols: &[&str],
) -> io::Result<TlsAcceptor> {
    let chain =
        CertificateDer::pem_slice_iter(certificate_pem.as_bytes()).collect::<Result<_, _>>();
    let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes());
    let (chain, key) = (chain.map_err(io::Error::other)?, key.map_err(io::Error::other)?);
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(io::Error::other)?;
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
    Ok(Arc::new(config).into())
}

/// An authority that still has its key.
pub(super) struct Signer(CertifiedIssuer<'static, KeyPair>);

impl Signer {
    pub fn new(name: &str) -> io::Result<Self> {
        let mut root = CertificateParams::default();
        root.distinguished_name.push(DnType::CommonName, name);
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(root, key));
        issuer.map(Self).map_err(io::Error::other)
    }

    pub fn certificate_pem(&self) -> String {
        self.0.pem()
    }

    /// A server's certificate and key, in PEM.
    pub fn issue(&self, names: &[&str]) -> io::Result<(String, String)> {
        let issue = || {
            let mut leaf =
                CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())?;
            leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            // Python 3.13 refuses a certificate without it.
            leaf.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            Ok::<_, rcgen::Error>((leaf.signed_by(&key, &self.0)?.pem(), key.serialize_pem()))
        };
        issue().map_err(io::Error::other)
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Signer")
    }
}
