//! Keys and certificates from PEM text and PKCS#12 files.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use regex::Regex;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::settings::{KEY, KEY_PASSWORD, KEYSTORE, StoreKeys, TRUSTSTORE, invalid};
use super::{Settings, TlsError};

/// All the public authorities together take a quarter of a megabyte.
const FILE_BYTES_MAX: u64 = 16 << 20;
/// Of JKS and JCEKS.
const JAVA_MAGICS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];

/// A properties file joins a value's lines, so a PEM reader that goes by lines will not do.
static PEM_SECTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("-----BEGIN ([A-Z0-9 ]+)-----([^-]*)-----END ").expect("the pattern is valid")
});

pub(super) type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// Settings, with what the files that they name held at one moment.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Material {
    pub settings: Settings,
    keystore: Result<Option<Vec<u8>>, TlsError>,
    truststore: Result<Option<Vec<u8>>, TlsError>,
}

enum Store<'a> {
    /// With the setting that gave it.
    Pem(String, &'static str),
    Pkcs12 {
        bytes: &'a [u8],
        password: &'a str,
    },
}

impl Material {
    pub fn read(settings: Settings) -> Self {
        let read = |key| settings.get(key).map(|path| read_file(key, path)).transpose();
        Self { keystore: read(KEYSTORE.location), truststore: read(TRUSTSTORE.location), settings }
    }

    /// `None` without a key store.
    pub fn identity(&self) -> Result<Option<Identity>, TlsError> {
        let separate_key = self.settings.get(KEY);
        if separate_key.is_some() != self.settings.get(KEYSTORE.certificates).is_some() {
            return Err(invalid(KEY, format!("it goes together with {}", KEYSTORE.certificates)));
        }
        Ok(Some(match self.open(&KEYSTORE, &self.keystore)? {
            None => return Ok(None),
            Some(Store::Pem(text, origin)) => {
                let (key_text, key_origin) = separate_key.map_or((&*text, origin), |it| (it, KEY));
                let password = self.settings.get(KEY_PASSWORD);
                (pem_certificates(&text, origin)?, pem_key(key_text, key_origin, password)?)
            }
            Some(Store::Pkcs12 { bytes, password }) => {
                let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict);
                let store = store.map_err(|why| unopened(&KEYSTORE, &why))?;
                let keyless = || invalid(KEYSTORE.location, "it holds no key with a certificate");
                let (_, entry) = store.private_key_chain().ok_or_else(keyless)?;
                let chain = entry.certs().iter().map(|it| it.as_der().to_vec().into());
                (chain.collect(), PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into()))
            }
        }))
    }

    /// `None` without a trust store.
    pub fn roots(&self) -> Result<Option<RootCertStore>, TlsError> {
        let (certificates, origin) = match self.open(&TRUSTSTORE, &self.truststore)? {
            None => return Ok(None),
            Some(Store::Pem(text, origin)) => (pem_certificates(&text, origin)?, origin),
            Some(Store::Pkcs12 { bytes, password }) => {
                let archive = Pkcs12Archive::from_pkcs12(bytes, password);
                let archive = archive.map_err(|why| unopened(&TRUSTSTORE, &why))?;
                // As in Java, the authorities in a key's chain are not trusted for that alone.
                let has_key = !archive.keys.is_empty();
                let bags = archive.certs.iter();
                let trusted = bags.filter(|it| it.trusted || it.local_key_id.is_some() || !has_key);
                (trusted.map(|it| it.cert.as_der().to_vec().into()).collect(), TRUSTSTORE.location)
            }
        };
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(certificates) {
            (0, _) => Err(invalid(origin, "it holds no certificate that can be trusted")),
            _ => Ok(Some(roots)),
        }
    }

    fn open<'a>(
        &'a self,
        keys: &StoreKeys,
        file: &'a Result<Option<Vec<u8>>, TlsError>,
    ) -> Result<Option<Store<'a>>, TlsError> {
        // Java reads a PKCS#12 file under either of the first two names.
        let is_pem = self.settings.choice(keys.kind, &["JKS", "PKCS12", "PEM"])? == Some("PEM");
        let file = file.as_ref().map_err(TlsError::clone)?.as_deref();
        let bytes = match (self.settings.get(keys.certificates), file) {
            (None, None) => return Ok(None),
            (None, Some(bytes)) => bytes,
            (Some(text), None) => return Ok(Some(Store::Pem(text.to_owned(), keys.certificates))),
            (Some(_), Some(_)) => {
                return Err(invalid(keys.location, format!("{} is set too", keys.certificates)));
            }
        };
        if JAVA_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
            let problem = "it is in Java's own format. Convert it with: keytool -importkeystore \
                -srckeystore OLD.jks -destkeystore NEW.p12 -deststoretype PKCS12";
            return Err(invalid(keys.location, problem));
        }
        Ok(Some(match is_pem {
            true => Store::Pem(String::from_utf8_lossy(bytes).into_owned(), keys.location),
            false => {
                Store::Pkcs12 { bytes, password: self.settings.get(keys.password).unwrap_or("") }
            }
        }))
    }
}

fn read_file(key: &'static str, path: &str) -> Result<Vec<u8>, TlsError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    match read.map_err(|cause| invalid(key, format!("cannot read {path:?}: {cause}")))? as u64 {
        ..=FILE_BYTES_MAX => Ok(bytes),
        _ => Err(invalid(key, format!("{path:?} is larger than {FILE_BYTES_MAX} bytes"))),
    }
}

fn unopened(keys: &StoreKeys, why: &p12_keystore::error::Error) -> TlsError {
    match why {
        p12_keystore::error::Error::MacError(_) => {
            invalid(keys.password, format!("it does not open {}", keys.location))
        }
        _ => invalid(
            keys.location,
            format!("it cannot be read as PKCS#12 ({why}). If it is text, set {}=PEM", keys.kind),
        ),
    }
}

/// The label and the bytes of each section whose label ends in `ending`.
fn pem_sections<'a>(
    text: &'a str,
    ending: &str,
    origin: &'static str,
) -> Result<Vec<(&'a str, Vec<u8>)>, TlsError> {
    let sections = PEM_SECTION.captures_iter(text).map(|it| it.extract().1);
    let decode = |[label, body]: [&'a str; 2]| {
        let bytes = STANDARD.decode(body.split_whitespace().collect::<String>());
        Ok((label, bytes.map_err(|_| invalid(origin, format!("its {label} is not base64")))?))
    };
    let found = sections.filter(|[label, _]| label.ends_with(ending)).map(decode);
    match found.collect::<Result<Vec<_>, _>>()? {
        found if found.is_empty() => Err(invalid(origin, format!("it holds no PEM {ending}"))),
        found => Ok(found),
    }
}

fn pem_certificates(
    text: &str,
    origin: &'static str,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    Ok(pem_sections(text, "CERTIFICATE", origin)?.into_iter().map(|(_, it)| it.into()).collect())
}

fn pem_key(
    text: &str,
    origin: &'static str,
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, TlsError> {
    let (label, mut bytes) = pem_sections(text, "PRIVATE KEY", origin)?.swap_remove(0);
    if label.starts_with("ENCRYPTED") {
        let locked = EncryptedPrivateKeyInfoRef::try_from(&bytes[..]).map_err(|_| {
            let problem = "its key is not encrypted by PBES2. Convert it with: openssl pkcs8 \
                -topk8 -v2 aes-256-cbc -in OLD.pem -out NEW.pem";
            invalid(origin, problem)
        })?;
        let opened = password.and_then(|password| locked.decrypt(password).ok());
        let wrong = || invalid(KEY_PASSWORD, format!("it does not open the key in {origin}"));
        bytes = opened.ok_or_else(wrong)?.as_bytes().to_vec();
    }
    PrivateKeyDer::try_from(bytes).map_err(|why| invalid(origin, why))
}
