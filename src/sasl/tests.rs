use super::scram::decode;
use super::*;
use crate::types::Secret;

const MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";
const SHA_256: Mechanism = Mechanism::Scram(ScramHash::Sha256);

fn jaas(text: &str) -> Result<Jaas, JaasError> {
    Jaas::parse(&Secret::new(&text.replace("MODULE", MODULE)))
}

fn next(attempt: Attempt, token: &[u8]) -> Result<Option<(Attempt, Vec<u8>)>, LoginError> {
    Ok(match attempt.answer(token)? {
        Turn::Send(attempt, token) => Some((attempt, token)),
        Turn::Derive(derivation) => Some(derivation.run()),
        Turn::Done => None,
    })
}

/// The example of RFC 7677.
#[test]
fn both_ends_of_scram_say_what_the_standard_does() {
    let (password, salt) = (Secret::new("pencil"), decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
    let credential = ScramCredential::derive(ScramHash::Sha256, &password, &salt, 4096);
    let users = Users { plain: &Passwords::default(), scram: &|_, _| Some(credential.clone()) };
    let login = Login::new(SHA_256, "user", password);
    // The second round finds the salted password remembered.
    for is_known in [false, true] {
        let (attempt, first) = login.begin_with("rOprNGfwEbeRWgbNEkqO".into());
        assert_eq!(first, b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let nonce = || "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0".to_owned();
        let Ok(Verdict::Challenge(challenge, verifier)) =
            Verifier::new(SHA_256).judge_with(&first, &users, nonce)
        else {
            panic!()
        };
        let (attempt, last) = match attempt.answer(&challenge).unwrap() {
            Turn::Derive(derivation) if !is_known => derivation.run(),
            Turn::Send(attempt, token) if is_known => (attempt, token),
            _ => panic!(),
        };
        assert!(last.ends_with(b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        let Ok(Verdict::Admitted(token, user)) = verifier.judge(&last, &users) else { panic!() };
        assert_eq!(token, b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(user, "user");
        assert!(next(attempt, &token).unwrap().is_none());
    }
}

#[test]
fn a_proof_is_good_for_one_login_and_no_changed_byte_passes() {
    let login = Login::new(SHA_256, "a,b=c", Secret::new("pä\u{ad}ss"));
    let credential = login.credential(ScramHash::Sha256);
    let scram = |user: &str, _| (user == "a,b=c").then(|| credential.clone());
    let users = Users { plain: &Passwords::default(), scram: &scram };
    let (attempt, first) = login.begin();
    let challenged = |nonce| match Verifier::new(SHA_256).judge_with(&first, &users, nonce) {
        Ok(Verdict::Challenge(challenge, verifier)) => (challenge, verifier),
        _ => panic!(),
    };
    let (attempt, last) = next(attempt, &challenged(|| "one".into()).0).unwrap().unwrap();
    let admits = |nonce, token: &[u8]| challenged(nonce).1.judge(token, &users).is_ok();
    assert!(admits(|| "one".into(), &last) && !admits(|| "two".into(), &last));
    for at in 0..last.len() {
        let mut changed = last.clone();
        changed[at] ^= 1;
        assert!(!admits(|| "one".into(), &changed) && !admits(|| "one".into(), &last[..at]));
    }
    assert_eq!(next(attempt, b"v=AAAA").err(), Some(LoginError::Impostor));
}

#[test]
fn a_client_refuses_a_challenge_that_is_weak_or_not_its_own() {
    let login = Login::new(SHA_256, "user", Secret::new("pencil"));
    for (challenge, error) in [
        ("r=ab,s=AAAA,i=4095", LoginError::Iterations(4095)),
        ("r=ab,s=AAAA,i=16385", LoginError::Iterations(16385)),
        ("r=ba,s=AAAA,i=4096", LoginError::Malformed),
        ("", LoginError::Malformed),
    ] {
        assert_eq!(next(login.begin_with("a".into()).0, challenge.as_bytes()).err(), Some(error));
    }
}

#[test]
fn jaas_is_split_as_java_splits_it() {
    let text = r#" MODULE REQUIRED /* user_x="y" **/ user_a = plain-9 user_b='it"s;=' // user_c="d"
        "user_e f"="\"\\\101\477\q\t//" user_a@b.c="é";"#;
    let parsed = jaas(text).unwrap();
    let users: Vec<_> = parsed.users().map(|(name, it)| (name, it.expose())).collect();
    let expected = [("a", "plain-9"), ("a@b.c", "é"), ("b", "it\"s;="), ("e f", "\"\\A'7q\t//")];
    assert_eq!(users, expected);
    assert_eq!(parsed.account().err(), Some(JaasError::NoAccount));
}

#[test]
fn bad_jaas_is_named() {
    for (text, error) in [
        ("", JaasError::Module),
        ("com.sun.security.auth.module.Krb5LoginModule required;", JaasError::Module),
        ("MODULE username=a;", JaasError::Flag),
        ("MODULE required username=a password=b", JaasError::Unfinished),
        ("MODULE required username=a password=b c;", JaasError::Option(3)),
        ("MODULE required username=a password=;", JaasError::Option(2)),
        ("MODULE required username=a password=\"b;", JaasError::Quote),
        ("MODULE required; MODULE required;", JaasError::Several),
        ("MODULE required username=a password=b tokenauth=true;", JaasError::Token),
    ] {
        assert_eq!(jaas(text).and_then(|it| it.account().map(drop)), Err(error), "{text}");
    }
}
