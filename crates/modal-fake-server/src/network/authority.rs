//! Certificate authorities, whose keys never leave the server's memory.

use std::{fmt, io, sync::Arc};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use super::addresses::{LOOPBACK, MODAL_API_HOSTS};

/// What the fake's own port speaks.
pub(crate) const HTTP_PROTOCOLS: [&str; 2] = ["h2", "http/1.1"];

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// The only authority that programs on the host are told to trust.
    pub(super) fn for_loopback() -> io::Result<Self> {
        let loopback = CidrSubnet::from_addr_prefix(LOOPBACK.addr(), LOOPBACK.prefix_len());
        let names =
            [GeneralSubtree::DnsName("localhost".into()), GeneralSubtree::IpAddress(loopback)];
        Self::new("modal-fake-server", names.into())
    }

    /// Lets the fake answer for Modal's API inside containers.
    pub(super) fn for_modal_api() -> io::Result<Self> {
        let names = MODAL_API_HOSTS.map(|host| GeneralSubtree::DnsName(host.into()));
        Self::new("modal-fake-server API", names.into())
    }

    /// Vouches for any name, and is trusted only by the one sandbox whose traffic it decrypts.
    pub(super) fn for_decryption() -> io::Result<Self> {
        Self::new("modal-fake-server sandbox", Vec::new())
    }

    fn new(name: &str, permitted_subtrees: Vec<GeneralSubtree>) -> io::Result<Self> {
        let mut root = CertificateParams::default();
        root.distinguished_name.push(DnType::CommonName, name);
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        root.name_constraints =
            Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(root, key));
        issuer.map(Self).map_err(io::Error::other)
    }

    pub(super) fn certificate(&self) -> &CertificateDer<'static> {
        self.0.der()
    }

    pub(super) fn certificate_pem(&self) -> String {
        self.0.pem()
    }

    /// Serves TLS under a new certificate for these names and addresses.
    pub fn acceptor(&self, hosts: &[&str], protocols: &[&str]) -> io::Result<TlsAcceptor> {
        let issue = || {
            let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
            let mut leaf = CertificateParams::new(hosts)?;
            leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            // Python 3.13 refuses a certificate without it.
            leaf.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            Ok::<_, rcgen::Error>((leaf.signed_by(&key, &self.0)?.pem(), key.serialize_pem()))
        };
        let (certificate, key) = issue().map_err(io::Error::other)?;
        acceptor(&certificate, &key, protocols)
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Authority")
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::trust::connector;

    async fn vouches_for(authority: &Authority, host: &'static str) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let client = connector([authority.certificate().clone()]).unwrap();
        let server = authority.acceptor(&[host], &[]).unwrap();
        tokio::join!(client.connect(host.try_into().unwrap(), near), server.accept(far)).0.is_ok()
    }

    #[tokio::test]
    async fn an_authority_vouches_only_for_its_own_names() {
        let (loopback, api) =
            (Authority::for_loopback().unwrap(), Authority::for_modal_api().unwrap());
        for (host, by_loopback, by_api) in [
            ("localhost", true, false),
            ("api.modal.com", false, true),
            ("example.test", false, false),
        ] {
            assert_eq!(vouches_for(&loopback, host).await, by_loopback, "{host}");
            assert_eq!(vouches_for(&api, host).await, by_api, "{host}");
        }
        assert!(vouches_for(&loopback, "127.1.2.3").await);
        assert!(!vouches_for(&loopback, "192.0.2.1").await);
    }
}
