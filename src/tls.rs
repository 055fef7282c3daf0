//! Which certificates we trust, as a client of receivers, PostgreSQL and remote daemons.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::error::Context;
use crate::{Code, Result};

/// Trusts Mozilla's roots, the system's, and `extra`.
pub fn client_config(extra: &[CertificateDer<'static>]) -> Arc<ClientConfig> {
    let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    roots.add_parsable_certificates(system_roots().into_iter().chain(extra.iter().cloned()));
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Arc::new(
        builder
            .expect("the provider supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth(),
    )
}

pub fn provider() -> Arc<CryptoProvider> {
    // In the library's order, a server without the hybrid group costs another round trip and slow P-384.
    let kx_groups = vec![kx_group::X25519MLKEM768, kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..default_provider() })
}

/// Whether traffic to `host` stays on loopback, and so can do without TLS.
pub fn is_this_machine(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// The certificates of a PEM file, each checked to be usable as a root.
pub fn read_roots(path: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = path else { return Ok(Vec::new()) };
    let cannot = format!("cannot read the certificates in {}", path.display());
    let text = std::fs::read_to_string(path).context(&cannot)?;
    let pem = text.trim_start_matches('\u{feff}').as_bytes();
    let roots: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().context(&cannot)?;
    match RootCertStore::empty().add_parsable_certificates(roots.iter().cloned()) {
        (1.., 0) => Ok(roots),
        _ => Err(Code::Invalid.error(format_args!("{cannot}: it must hold valid certificates in PEM form"))),
    }
}
