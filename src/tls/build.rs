//! Turns settings and stores into the configurations of `rustls`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme,
    SupportedProtocolVersion, version,
};

use super::settings::{
    CIPHERS, CLIENT_AUTH, IDENTIFICATION, KEYSTORE, PROTOCOL, PROTOCOLS, TRUSTSTORE, invalid,
};
use super::stores::Material;
use super::{Settings, TlsError};

pub(super) fn server(material: &Material) -> Result<ServerConfig, TlsError> {
    let settings = &material.settings;
    let provider = provider(settings);
    let builder = ServerConfig::builder_with_provider(Arc::clone(&provider));
    let builder = builder.with_protocol_versions(&versions(settings)?).map_err(no_cipher)?;
    let verifier = match settings.choice(CLIENT_AUTH, &["required", "requested", "none"])? {
        None | Some("none") => WebPkiClientVerifier::no_client_auth(),
        Some(demand) => {
            // Java would take a client's certificate from any public authority.
            let unset = || invalid(TRUSTSTORE.location, format!("{CLIENT_AUTH} needs it"));
            let roots = Arc::new(material.roots()?.ok_or_else(unset)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider);
            let verifier =
                if demand == "required" { verifier } else { verifier.allow_unauthenticated() };
            verifier.build().map_err(|why| invalid(TRUSTSTORE.location, why))?
        }
    };
    let unset = || invalid(KEYSTORE.location, "a listener with TLS needs a key store");
    let (chain, key) = material.identity()?.ok_or_else(unset)?;
    let config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key);
    let mut config = config.map_err(unusable_key)?;
    // Connections last long, and a resumed one would escape a new trust store.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

pub(super) fn client(material: &Material) -> Result<ClientConfig, TlsError> {
    let settings = &material.settings;
    let provider = provider(settings);
    let algorithms = provider.signature_verification_algorithms;
    let mut versions = versions(settings)?;
    if settings.choice(PROTOCOL, &["TLSv1.3", "TLSv1.2", "TLS"])? == Some("TLSv1.2") {
        versions = vec![&version::TLS12];
    }
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_protocol_versions(&versions).map_err(no_cipher)?;
    let roots = material.roots()?.map_or_else(system_roots, Ok)?;
    settings.choice(IDENTIFICATION, &["https"])?;
    let builder = match settings.is_blank(IDENTIFICATION) {
        true => {
            let verifier = Arc::new(AnyName { roots, algorithms });
            builder.dangerous().with_custom_certificate_verifier(verifier)
        }
        false => builder.with_root_certificates(roots),
    };
    let mut config = match material.identity()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(unusable_key)?,
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config)
}

fn provider(settings: &Settings) -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|suite| {
        let standard_name = format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
        settings.lists(CIPHERS, &standard_name)
    });
    Arc::new(provider)
}

fn versions(settings: &Settings) -> Result<Vec<&'static SupportedProtocolVersion>, TlsError> {
    let known = [("TLSv1.3", &version::TLS13), ("TLSv1.2", &version::TLS12)].into_iter();
    let listed = known.filter(|(name, _)| settings.lists(PROTOCOLS, name)).map(|(_, it)| it);
    match listed.collect::<Vec<_>>() {
        none if none.is_empty() => Err(invalid(PROTOCOLS, "it needs TLSv1.2 or TLSv1.3")),
        some => Ok(some),
    }
}

fn no_cipher(_: Error) -> TlsError {
    invalid(CIPHERS, "it needs a suite with AES-GCM or ChaCha20, and for TLS 1.2 with ECDHE")
}

fn unusable_key(why: Error) -> TlsError {
    let problem = format!("its key and its first certificate, of X.509 v3, must match: {why}");
    invalid(KEYSTORE.location, problem)
}

fn system_roots() -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs) {
        (0, _) => Err(invalid(TRUSTSTORE.location, "it is not set, and the system trusts nobody")),
        _ => Ok(roots),
    }
}

/// Checks a server's chain, and not its name.
#[derive(Debug)]
struct AnyName {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, algorithms)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
