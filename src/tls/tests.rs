use rcgen::{CertificateParams, CertifiedKey, DistinguishedName, DnType, DnValue, KeyPair};

use super::names::{Rules, distinguished_name};
use super::*;
use crate::types::Secret;

fn settings(pairs: &[(&str, &str)]) -> Settings {
    Settings::read(|key| pairs.iter().find(|it| it.0 == key).map(|it| Secret::new(it.1)))
}

/// A certificate and its key, in PEM.
fn pem_pair() -> (String, String) {
    let CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    (cert.pem(), signing_key.serialize_pem())
}

#[track_caller]
fn check_refused(pairs: &[(&str, &str)], expected: &str) {
    let message = ServerContext::new(settings(pairs)).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn names_are_spelt_as_java_spells_them() {
    let mut name = DistinguishedName::new();
    name.push(DnType::CountryName, "SE");
    name.push(DnType::OrganizationName, "Å, Inc. ");
    name.push(DnType::CommonName, "#a=b");
    let email = DnType::CustomDnType(vec![1, 2, 840, 113549, 1, 9, 1]);
    name.push(email, DnValue::Ia5String("a@b".try_into().unwrap()));
    let mut params = CertificateParams::default();
    params.distinguished_name = name;
    let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    let expected = r"1.2.840.113549.1.9.1=#1603614062,CN=\#a\=b,O=Å\, Inc.\ ,C=SE";
    assert_eq!(distinguished_name(certificate.der()).unwrap(), expected);
}

#[test]
fn the_first_rule_that_matches_the_whole_name_gives_the_user() {
    let rules = r"RULE:^CN=(.*?),OU=Service.*$/$1/L, RULE:CN=(\w+),O=(\w+)/$1x\/$21$3/U ,DEFAULT";
    let rules = Rules::parse(rules).unwrap();
    assert_eq!(rules.apply("CN=Billing,OU=ServiceUsers,O=a").unwrap(), "billing");
    assert_eq!(rules.apply("CN=a,O=b").unwrap(), "AX/B1$3");
    assert_eq!(rules.apply("CN=a,O=b,C=SE").unwrap(), "CN=a,O=b,C=SE");
    assert_eq!(Rules::parse("RULE:CN=a/b/").unwrap().apply("CN=ab"), None);
    assert!(Rules::parse("RULE:a/b").is_err() && Rules::parse("RULE:(?=a)/b/").is_err());
}

#[test]
fn pem_is_read_however_its_lines_end() {
    let (certificate, key) = pem_pair();
    for ending in ["\n", "\r\n", " ", ""] {
        let (certificate, key) = (certificate.replace('\n', ending), key.replace('\n', ending));
        let pairs = [("ssl.keystore.certificate.chain", &*certificate), ("ssl.keystore.key", &key)];
        ServerContext::new(settings(&pairs)).unwrap();
    }
}

#[test]
fn stores_that_cannot_work_are_refused_by_name() {
    let ((certificate, key), (_, other_key)) = (pem_pair(), pem_pair());
    let (chain, key) =
        (("ssl.keystore.certificate.chain", &*certificate), ("ssl.keystore.key", &*key));
    check_refused(&[], "needs a key store");
    check_refused(&[chain], "goes together with");
    check_refused(&[chain, (key.0, &other_key)], "must match");
    check_refused(&[chain, (key.0, &certificate)], "ssl.keystore.key: it holds no PEM PRIVATE KEY");
    check_refused(&[chain, key, ("ssl.client.auth", "Required")], "ssl.client.auth needs it");
    check_refused(&[chain, key, ("ssl.client.auth", "true")], "expected required or");
    check_refused(&[chain, key, ("ssl.enabled.protocols", "TLSv1.1")], "needs TLSv1.2");
    check_refused(&[chain, key, ("ssl.cipher.suites", "TLS_RSA_WITH_AES_128_CBC_SHA")], "AES-GCM");
    let file = tempfile::NamedTempFile::new().unwrap();
    let location = ("ssl.keystore.location", file.path().to_str().unwrap());
    std::fs::write(&file, [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]).unwrap();
    check_refused(&[location], "keytool -importkeystore");
    std::fs::write(&file, &certificate).unwrap();
    check_refused(&[location], "set ssl.keystore.type=PEM");
}

#[test]
fn a_reload_takes_a_sound_new_file_and_keeps_the_old_one_otherwise() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |(certificate, key): (String, String)| std::fs::write(&file, certificate + &key);
    write(pem_pair()).unwrap();
    let path = file.path().to_str().unwrap();
    let pairs = [("ssl.keystore.location", path), ("ssl.keystore.type", "pem")];
    let context = ServerContext::new(settings(&pairs)).unwrap();
    let (first, reload) = (context.config(), || context.stores().reload(&Settings::default()));
    assert_eq!(reload(), Ok(false));
    write((pem_pair().0, pem_pair().1)).unwrap();
    assert!(reload().is_err());
    assert_eq!(reload(), Ok(false));
    assert!(std::sync::Arc::ptr_eq(&first, &context.config()));
    write(pem_pair()).unwrap();
    assert_eq!(reload(), Ok(true));
    assert!(!std::sync::Arc::ptr_eq(&first, &context.config()));
}
