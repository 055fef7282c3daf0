//! Sends a request with the endpoint's `auth`: a password, or a token that may have to be fetched first.

use std::time::Instant;

use base64::prelude::*;
use ureq::http::HeaderValue;

use super::exchange::Post;
use super::oauth2::{self, MAX_ANSWER_BYTES, Method, Token};
use super::{Answer, Egress, Request, UrlRules, echo};
use crate::model::{Auth, Oauth2, Reason};

impl Egress {
    // Not inlined, so that its locals are not on the stack of attempts without `auth`.
    #[inline(never)]
    pub(super) fn send_with(&self, auth: &Auth, request: &Request<'_>, post: Post<'_>) -> Result<Answer, Reason> {
        let send = |authorization: &HeaderValue| {
            let mut answer = self.send(&Post { authorization: Some(authorization), ..post })?;
            echo::hide([authorization.as_bytes()], &mut answer);
            Ok(answer)
        };
        let client = match auth {
            Auth::Basic(basic) => return send(&basic_header(&basic.username, &basic.password)),
            Auth::Oauth2(client) => client,
        };
        let fetch = |method| self.fetch_token(client, method, request, post);
        let token = self.tokens.get(request, None, fetch)?;
        match send(&token.authorization)? {
            Answer { status: 401, .. } => send(&self.tokens.get(request, Some(&token), fetch)?.authorization),
            answer => Ok(answer),
        }
    }

    /// Under the rules, the deadline and the TLS config of `post`, the request that needs the token.
    #[inline(never)]
    fn fetch_token(
        &self,
        client: &Oauth2,
        first: Method,
        request: &Request<'_>,
        post: Post<'_>,
    ) -> Result<Token, Reason> {
        let rules = UrlRules { plain: false, saved_by_link: request.endpoint.settings.saved_by_link.token_url };
        let target = self.target(&client.token_url, rules).ok_or(Reason::TokenUrlNotAllowed)?;
        let found = self.resolver.look_up_until(target.host().to_owned(), post.deadline, post.abort);
        let addresses = self.checked(&target, &found).map_err(oauth2::blame_token_server)?;
        let ask = |method| {
            let (headers, body) = oauth2::request(client, method);
            let asked_at = Instant::now();
            let answer = self.send(&Post {
                target: &target,
                addresses,
                headers: &|| Some(headers.clone()),
                body: body.as_bytes(),
                kept_bytes: MAX_ANSWER_BYTES,
                body_time: post.deadline.saturating_duration_since(asked_at),
                ..post
            });
            match oauth2::token_in(&answer.map_err(oauth2::blame_token_server)?, method, asked_at) {
                // The body stalled.
                Err(Reason::TokenAnswerInvalid) if Instant::now() >= post.deadline => Err(Reason::TokenTimeout),
                result => result,
            }
        };
        match ask(first) {
            Err(Reason::TokenRefused) => ask(first.other()),
            result => result,
        }
    }
}

/// `pair` is `user:password`.
pub fn basic_credentials(pair: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

pub fn basic_header(username: &str, password: &str) -> HeaderValue {
    basic_credentials(format!("{username}:{password}").as_bytes()).try_into().expect("base64 fits in a header")
}
