//! Gets a registry's bearer token. oci-client does too, but drops the status of a refusal.

use anyhow::{Context, Result};
use http_auth::ChallengeParser;
use oci_client::secrets::RegistryAuth;
use reqwest::{Response, StatusCode, Url, header::WWW_AUTHENTICATE};
use serde_json::Value;

use super::{
    retry::{LoginRefused, is_busy},
    web::Server,
};

/// What the registry takes for a scope: a token if it asks for one, and else the login itself.
pub(super) async fn get(host: &Server, login: &RegistryAuth, scope: &str) -> Result<RegistryAuth> {
    let greeting = host.ask("/v2/", "*/*").await?;
    if is_busy(greeting.status().as_u16()) {
        greeting.error_for_status_ref()?;
    }
    let Some((realm, service)) = bearer_challenge(&greeting) else { return Ok(login.clone()) };
    let mut url = Url::parse(&realm).context("the registry names no valid token server")?;
    url.query_pairs_mut()
        .append_pair("scope", scope)
        .extend_pairs(service.map(|it| ("service", it)));
    let answer = host.logged_in_at(&url, login.clone()).ask("", "*/*").await?;
    let answer = match answer.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            answer.error_for_status().context(LoginRefused)?
        }
        _ => answer.error_for_status().context("the registry's token server failed")?,
    };
    let body: Value = serde_json::from_slice(&answer.bytes().await?).unwrap_or_default();
    let token = body["token"].as_str().or(body["access_token"].as_str());
    Ok(RegistryAuth::Bearer(token.context("the registry's token server sent no token")?.into()))
}

/// Its realm, and its service if it has one.
fn bearer_challenge(answer: &Response) -> Option<(String, Option<String>)> {
    let headers = answer.headers().get_all(WWW_AUTHENTICATE);
    let challenge = headers
        .iter()
        .flat_map(|it| ChallengeParser::new(it.to_str().unwrap_or_default()).map_while(Result::ok))
        .find(|it| it.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name| {
        let found = challenge.params.iter().find(|it| it.0.eq_ignore_ascii_case(name));
        found.map(|it| it.1.to_unescaped())
    };
    Some((parameter("realm")?, parameter("service")))
}
