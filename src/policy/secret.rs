//! Making, importing and decoding signing secrets.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::model::{Period, Profile, Scheme, Secrets, Time, new_token};
use crate::{Code, Error, Result};

const HMAC_PREFIX: &str = "whsec_";
const PRIVATE_PREFIX: &str = "whsk_";
const PUBLIC_PREFIX: &str = "whpk_";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Algorithm {
    #[serde(rename = "hmac-sha256", alias = "hmac")]
    HmacSha256,
    #[serde(rename = "ed25519")]
    Ed25519,
}

pub(super) enum SigningKey {
    Hmac(Vec<u8>),
    Ed25519(Ed25519KeyPair),
}

impl SigningKey {
    /// `None` if the secret is not of the scheme's form.
    pub(super) fn decode(scheme: Scheme, secret: &SecretString) -> Option<Self> {
        let text = secret.expose_secret();
        if scheme != Scheme::Standard {
            let usable = (8..=256).contains(&text.len()) && !text.contains(char::is_control);
            return usable.then(|| Self::Hmac(text.into()));
        }
        let Some(encoded) = text.strip_prefix(PRIVATE_PREFIX) else {
            let bytes = STANDARD_PAD_INDIFFERENT.decode(text.strip_prefix(HMAC_PREFIX).unwrap_or(text)).ok()?;
            return (16..=128).contains(&bytes.len()).then_some(Self::Hmac(bytes));
        };
        // Other senders export the seed alone, or followed by the public key.
        let pair = match STANDARD_PAD_INDIFFERENT.decode(encoded).ok()?.split_at_checked(32)? {
            (seed, []) => Ed25519KeyPair::from_seed_unchecked(seed),
            (seed, public) => Ed25519KeyPair::from_seed_and_public_key(seed, public),
        };
        pair.ok().map(Self::Ed25519)
    }
}

/// The `whpk_` key that verifies an ed25519 endpoint's requests.
pub fn public_key(scheme: Scheme, secret: &SecretString) -> Option<String> {
    match SigningKey::decode(scheme, secret)? {
        SigningKey::Ed25519(pair) => Some(format!("{PUBLIC_PREFIX}{}", STANDARD.encode(pair.public_key()))),
        SigningKey::Hmac(_) => None,
    }
}

impl Profile {
    pub fn algorithm_of(&self, secret: &SecretString) -> Algorithm {
        if public_key(self.scheme, secret).is_some() { Algorithm::Ed25519 } else { Algorithm::HmacSha256 }
    }

    /// The given secret, checked, or else a new one.
    pub fn secret(&self, algorithm: Option<Algorithm>, given: Option<&str>) -> Result<SecretString> {
        if algorithm == Some(Algorithm::Ed25519) && self.scheme != Scheme::Standard {
            return Err(Error::invalid("algorithm", "ed25519 needs the standard profile, or one that extends it"));
        }
        let (prefix, form) = match (self.scheme, algorithm) {
            (Scheme::Standard, Some(Algorithm::Ed25519)) => {
                (Some(PRIVATE_PREFIX), "`whsk_` and a private key in base64")
            }
            (Scheme::Standard, _) => (Some(HMAC_PREFIX), "`whsec_` and 16 to 128 bytes in base64"),
            _ => (None, "8 to 256 characters on one line"),
        };
        let secret = SecretString::from(match (given, prefix) {
            (Some(given), _) => given.trim().to_owned(),
            (None, Some(prefix)) => format!("{prefix}{}", STANDARD.encode(rand::random::<[u8; 32]>())),
            (None, None) => new_token(""),
        });
        if SigningKey::decode(self.scheme, &secret).is_none()
            || algorithm.is_some_and(|a| a != self.algorithm_of(&secret))
        {
            return Err(Error::invalid("secret", format_args!("give {form}, or leave it out to get a new one")));
        }
        Ok(secret)
    }

    /// Whether an endpoint that comes from the profile `old` can go on signing with its secrets.
    pub fn check_secrets_from(&self, old: &Profile, secrets: &Secrets, now: Time) -> Result<()> {
        let fits = |secret| {
            SigningKey::decode(self.scheme, secret).is_some() && self.algorithm_of(secret) == old.algorithm_of(secret)
        };
        if !fits(&secrets.current) {
            return Err(Code::Invalid.error(match old.algorithm_of(&secrets.current) {
                Algorithm::Ed25519 => "it cannot sign with the endpoint's ed25519 key; make a new endpoint",
                Algorithm::HmacSha256 => {
                    "the endpoint's secret does not fit it; first rotate to one that is `whsec_` and 16 to 128 bytes in base64"
                }
            }));
        }
        if secrets.overlap(now).is_some_and(|(previous, _)| self.overlap.is_none() || !fits(previous)) {
            return Err(
                Code::Conflict.error("the old secret still signs, and could not under this profile; retire it first")
            );
        }
        Ok(())
    }

    /// What the receiver needs to verify: the secret itself, or the public half of an ed25519 key.
    pub fn verifying_key(&self, secret: &SecretString) -> String {
        public_key(self.scheme, secret).unwrap_or_else(|| secret.expose_secret().to_owned())
    }

    /// How long the old secret goes on signing after a rotation.
    pub fn overlap_for(&self, asked: Option<Period>) -> Result<Period> {
        if self.overlap.is_none() && asked.is_some_and(|overlap| overlap > Period::ZERO) {
            return Err(Error::invalid("overlap", "this profile's receivers expect one signature; give \"0s\""));
        }
        Ok(asked.or(self.overlap).unwrap_or(Period::ZERO))
    }
}

/// The key of a `whpk_` text.
pub(super) fn decode_public(text: &str) -> Option<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT.decode(text.strip_prefix(PUBLIC_PREFIX)?).ok()
}
