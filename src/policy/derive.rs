//! Making a new profile from an existing one.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::headers::header_name;
use super::profile_checks::check;
use crate::model::{Encoding, Envelope, Period, Profile, Template, Yield, check_length, inline_schema};
use crate::{Error, Result};

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Derivation {
    /// Letters, digits, `.`, `_` and `-`. Saving a name again replaces that profile.
    pub name: String,
    /// The profile to start from. Leave it out to give only `default`, for a profile that exists or is built in.
    pub extends: Option<String>,
    /// Whether new endpoints and links get this profile. Left out, that stays as it is.
    pub default: Option<bool>,
    /// The delay before each attempt after the first, such as `5s`, `5m`, `2h`.
    retry: Option<Schedule>,
    /// The most attempts a second to each endpoint.
    rate_limit: Option<f64>,
    /// How long an attempt may take; at most `60s`.
    timeout: Option<Period>,
    /// How long the old secret signs after a rotation.
    overlap: Option<Period>,
    /// How long an endpoint may only fail before it is disabled, or `never`.
    disable_after: Option<String>,
    /// The shape of the body.
    envelope: Option<Envelope>,
    /// Or MiniJinja that yields the JSON body. Each `{{ value }}` is written as JSON.
    template: Option<String>,
    /// The name of the header that holds the signature.
    signature_header: Option<String>,
    /// The name of the header that holds the event id.
    id_header: Option<String>,
    /// The name of a header for the attempt's Unix time. Empty for none.
    timestamp_header: Option<String>,
    /// The name of a header for the event's type. Empty for none.
    type_header: Option<String>,
    /// The value of `user-agent`. Empty for `hooklite/<version>`.
    user_agent: Option<String>,
    /// What is signed: text that ends in `{body}`, and may hold `{id}` and `{timestamp}`.
    signed_content: Option<String>,
    /// How the HMAC is written.
    encoding: Option<Encoding>,
    /// What goes before the HMAC, such as `sha256=`. It may be empty.
    signature_prefix: Option<String>,
    /// Whether URLs must use port 443 and have no query.
    plain_url: Option<bool>,
    /// Whether the start of a failure's body is kept.
    #[serde(alias = "keepsResponses")]
    keep_responses: Option<bool>,
    /// The `links.api_resource` of the `ticket` envelope, with `{projectId}` and `{subject}` filled in.
    resource_url: Option<String>,
}

/// A list of delays, or one text that holds them all as the docs print them.
#[derive(PartialEq)]
struct Schedule(Vec<Period>);

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "give a list of delays, such as [\"5s\", \"5m\"]")]
        enum Written {
            List(Vec<String>),
            Text(String),
        }

        let delays: Result<_, _> = match Written::deserialize(deserializer)? {
            Written::List(delays) => delays.iter().map(|delay| delay.parse()).collect(),
            Written::Text(text) => text.replace(',', " ").split_whitespace().map(str::parse).collect(),
        };
        delays.map(Self).map_err(de::Error::custom)
    }
}

inline_schema!(Schedule, {"type": ["array", "string"], "items": {"type": "string"}, "examples": [["5s", "5m"]]});

impl Derivation {
    /// Whether it only says that a profile is the default, or no longer is.
    pub fn only_sets_default(&self) -> bool {
        let extends = self.extends.clone().filter(|extends| *extends == self.name);
        self.default.is_some()
            && *self == Self { name: self.name.clone(), extends, default: self.default, ..Self::default() }
    }

    /// This compiles and tries the template, so it must not run on the writer.
    pub fn apply(self, base: &Profile) -> Result<Profile> {
        check_length("name", &self.name, 64)?;
        if !self.name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(Error::invalid("name", "use only letters, digits, `.`, `_` and `-`"));
        }
        if self.name == base.name {
            return Err(Error::invalid("extends", "a profile cannot extend itself; name a built-in profile"));
        }
        let header = |field, given: Option<String>, inherited: &String| match given {
            Some(name) => header_name(&name).map_err(|error| error.at(field)),
            None => Ok(inherited.clone()),
        };
        let optional_header = |field, given: Option<String>, inherited: &Option<String>| match given {
            Some(name) if name.trim().is_empty() => Ok(None),
            Some(name) => header_name(&name).map(Some).map_err(|error| error.at(field)),
            None => Ok(inherited.clone()),
        };
        let trimmed = |given: Option<String>| given.map(|text| text.trim().to_owned());
        let (envelope, template) = body_shape(self.envelope, self.template, base)?;
        let profile = Profile {
            name: self.name,
            extends: Some(base.name.clone()),
            rate_limit: self.rate_limit.or(base.rate_limit),
            retry: self.retry.map_or_else(|| base.retry.clone(), |schedule| schedule.0),
            timeout: self.timeout.unwrap_or(base.timeout),
            overlap: match self.overlap {
                Some(overlap) => base.overlap_for(Some(overlap)).map(|allowed| base.overlap.and(Some(allowed)))?,
                None => base.overlap,
            },
            disable_after: match self.disable_after.as_deref().map(str::trim) {
                Some("never") => None,
                Some(text) => Some(text.parse().map_err(|problem| Error::invalid("disableAfter", problem))?),
                None => base.disable_after,
            },
            envelope,
            template,
            signature_header: header("signatureHeader", self.signature_header, &base.signature_header)?,
            id_header: header("idHeader", self.id_header, &base.id_header)?,
            timestamp_header: optional_header("timestampHeader", self.timestamp_header, &base.timestamp_header)?,
            type_header: optional_header("typeHeader", self.type_header, &base.type_header)?,
            user_agent: trimmed(self.user_agent).or_else(|| base.user_agent.clone()).filter(|agent| !agent.is_empty()),
            signed_content: trimmed(self.signed_content).unwrap_or_else(|| base.signed_content.clone()),
            encoding: self.encoding.unwrap_or(base.encoding),
            signature_prefix: self.signature_prefix.unwrap_or_else(|| base.signature_prefix.clone()),
            plain_url: self.plain_url.unwrap_or(base.plain_url),
            keeps_responses: self.keep_responses.unwrap_or(base.keeps_responses),
            secret_url: base.secret_url || envelope.is_chat(),
            resource_url: trimmed(self.resource_url).or_else(|| base.resource_url.clone()),
            ..base.clone()
        };
        check(&profile, base).map(|()| profile)
    }
}

fn body_shape(
    envelope: Option<Envelope>,
    template: Option<String>,
    base: &Profile,
) -> Result<(Envelope, Option<Template>)> {
    let template = template.map(|source| Template::parse(&source, Yield::Json).map_err(|error| error.at("template")));
    match (envelope, template.transpose()?) {
        (None | Some(Envelope::Template), Some(template)) => Ok((Envelope::Template, Some(template))),
        (Some(_), Some(_)) => {
            Err(Error::invalid("template", "it makes the whole body; give `template` or `envelope`, not both"))
        }
        (Some(Envelope::Template), None) if base.template.is_none() => {
            Err(Error::invalid("template", "this envelope needs one"))
        }
        (None | Some(Envelope::Template), None) => Ok((base.envelope, base.template.clone())),
        (Some(envelope), None) => Ok((envelope, None)),
    }
}
