//! The headers that let a receiver trust a request.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use secrecy::SecretString;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::secret::{SigningKey, decode_public};
use crate::model::{Encoding, Profile, Reaction, Scheme, Secrets, Time};

pub(super) const ID: &str = "{id}";
pub(super) const TIMESTAMP: &str = "{timestamp}";
pub(super) const BODY: &str = "{body}";
const ED25519_PREFIX: &str = "v1a,";
const TOLERANCE_SECONDS: u64 = 300;

/// Which signature goes last during an overlap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SignatureOrder {
    OldLast,
    NewLast,
}

impl Scheme {
    /// What stands between two signatures, if the header can hold more than one.
    pub(super) fn separator(self) -> Option<&'static str> {
        match self {
            Self::Standard | Self::StandardText => Some(" "),
            Self::BodyHex => None,
            Self::TimestampedHex => Some(","),
        }
    }
}

impl Profile {
    /// What is signed before the body.
    fn preamble(&self, id: &str, timestamp: &str) -> String {
        let mut preamble = String::with_capacity(64);
        for part in self.signed_content.split_inclusive('}') {
            let (text, placeholder) = part.split_at(part.find('{').unwrap_or(part.len()));
            preamble.push_str(text);
            preamble.push_str(match placeholder {
                ID => id,
                TIMESTAMP => timestamp,
                _ => "",
            });
        }
        preamble
    }

    fn signature(&self, secret: &SecretString, preamble: &str, body: &[u8]) -> Option<String> {
        let key = match SigningKey::decode(self.scheme, secret)? {
            SigningKey::Hmac(key) => key,
            SigningKey::Ed25519(pair) => {
                let signature = pair.sign(&[preamble.as_bytes(), body].concat());
                return Some(format!("{ED25519_PREFIX}{}", STANDARD.encode(signature)));
            }
        };
        let mac = Hmac::<Sha256>::new_from_slice(&key).ok()?.chain_update(preamble).chain_update(body);
        let tag = mac.finalize().into_bytes();
        let encoded = match self.encoding {
            Encoding::Hex => hex::encode(tag),
            Encoding::Base64 => STANDARD.encode(tag),
        };
        Some([self.signature_prefix.as_str(), &encoded].concat())
    }

    /// The id, timestamp and signature headers, made with the secrets in force at `now`.
    pub fn sign(
        &self,
        secrets: &Secrets,
        order: SignatureOrder,
        id: &str,
        now: Time,
        body: &[u8],
    ) -> Vec<(&str, String)> {
        let timestamp = now.unix_seconds().to_string();
        let preamble = self.preamble(id, &timestamp);
        let in_force = [Some(&secrets.current), secrets.overlap(now).map(|(old, _)| old)].into_iter().flatten();
        let mut signatures: Vec<_> = in_force.filter_map(|secret| self.signature(secret, &preamble, body)).collect();
        if order == SignatureOrder::NewLast {
            signatures.reverse();
        }
        if self.scheme == Scheme::TimestampedHex {
            signatures.insert(0, format!("t={timestamp}"));
        }
        let mut headers = Vec::with_capacity(4);
        headers.push((self.id_header.as_str(), id.to_owned()));
        headers.extend(self.timestamp_header.as_deref().map(|name| (name, timestamp)));
        headers.push((&self.signature_header, signatures.join(self.scheme.separator().unwrap_or_default())));
        headers
    }

    /// A common `t=,v1=` verifier keeps only the last `v1`. Once it has the new secret it refuses
    /// the usual order, and a refusal that is final would lose the event.
    pub fn resends_reordered(&self, secrets: &Secrets, status: u16, now: Time) -> bool {
        self.scheme == Scheme::TimestampedHex
            && secrets.overlap(now).is_some()
            && self.reaction(status) == Reaction::Fail
    }

    /// What a receiver does. `key` is the secret as displayed; `header` looks one up by name.
    pub fn verify<'a>(
        &self,
        key: &str,
        header: impl Fn(&str) -> Option<&'a str>,
        body: &[u8],
        now: Time,
    ) -> Result<(), &'static str> {
        let given = header(&self.signature_header).ok_or("the signature header is missing")?;
        let parts: Vec<_> =
            self.scheme.separator().map_or_else(|| vec![given], |separator| given.split(separator).collect());
        let timestamp = match self.scheme {
            Scheme::TimestampedHex => parts.iter().find_map(|part| part.strip_prefix("t=")),
            _ => self.timestamp_header.as_deref().and_then(&header),
        };
        if self.signed_content.contains(TIMESTAMP) {
            let seconds: i64 = timestamp.and_then(|text| text.parse().ok()).ok_or("the timestamp is missing")?;
            if seconds.abs_diff(now.unix_seconds()) > TOLERANCE_SECONDS {
                return Err("the timestamp is more than five minutes off");
            }
        }
        let preamble = self.preamble(header(&self.id_header).unwrap_or_default(), timestamp.unwrap_or_default());
        let mut candidates = parts.into_iter();
        let verified = if let Some(public) = decode_public(key) {
            let (public, message) = (UnparsedPublicKey::new(&ED25519, public), [preamble.as_bytes(), body].concat());
            let mut signatures = candidates.filter_map(|part| STANDARD.decode(part.strip_prefix(ED25519_PREFIX)?).ok());
            signatures.any(|signature| public.verify(&message, &signature).is_ok())
        } else {
            let wanted = self.signature(&key.into(), &preamble, body).ok_or("the secret is not of this profile")?;
            candidates.any(|part| part.as_bytes().ct_eq(wanted.as_bytes()).into())
        };
        verified.then_some(()).ok_or("no signature matches")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Period, builtin, builtins};
    use crate::policy::Algorithm;

    const NOW: Time = Time(1_700_000_000_000);

    #[test]
    fn hmac_matches_rfc_4231() {
        let secrets = Secrets::only(format!("whsec_{}", STANDARD.encode([0x0b; 20])).into());
        let signature = builtin("standard").unwrap().signature(&secrets.current, "", b"Hi There").unwrap();
        let tag = STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap();
        assert_eq!(hex::encode(tag), "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
    }

    #[test]
    fn only_the_signed_body_verifies() {
        let ed25519 = (builtin("standard").unwrap(), Some(Algorithm::Ed25519));
        for (profile, algorithm) in builtins().iter().map(|profile| (profile, None)).chain([ed25519]) {
            let secrets = Secrets::only(profile.secret(algorithm, None).unwrap());
            let headers = profile.sign(&secrets, SignatureOrder::OldLast, "evt_1", NOW, b"{}");
            let header = |name: &str| headers.iter().find(|(n, _)| *n == name).map(|(_, value)| value.as_str());
            let key = profile.verifying_key(&secrets.current);
            assert_eq!(profile.verify(&key, header, b"{}", NOW), Ok(()));
            assert_eq!(profile.verify(&key, header, b"{ }", NOW), Err("no signature matches"));
            let late = profile.verify(&key, header, b"{}", NOW + Period::minutes(6));
            assert_eq!(late.is_ok(), profile.scheme == Scheme::BodyHex);
        }
    }
}
