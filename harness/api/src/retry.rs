//! Asks a user's API server again when it is busy.
//!
//! kube's own policy also repeats a write after a 503 or a 504, when it may have been applied.

use std::time::Duration;

use hyper::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;

/// For one try of a request.
pub(super) const DEADLINE: Duration = Duration::from_secs(30);

/// No try starts later than this after the first.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// As many as kubectl makes.
const MOST_RETRIES: usize = 10;
const USUAL_PAUSE: Duration = Duration::from_secs(1);

pub(super) fn when_busy(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(client: Client, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let ((head, mut body), start, mut retries) = (request.into_parts(), Instant::now(), 0);
    loop {
        let copy = body.try_clone();
        let answer = timeout(DEADLINE, client.send(Request::from_parts(head.clone(), body))).await;
        let answer = answer.map_err(|_| format!("no answer from {}", head.uri))??;
        let left = LONGEST_WAIT.saturating_sub(start.elapsed());
        match (pause_after(&head.method, &answer), copy) {
            (Some(pause), Some(copy)) if retries < MOST_RETRIES && !left.is_zero() => {
                let pause = pause.min(left);
                if pause > USUAL_PAUSE {
                    tracing::info!("  the API server is busy; waiting {} s", pause.as_secs());
                }
                drop(answer);
                sleep(pause).await;
                (body, retries) = (copy, retries + 1);
            }
            _ => return Ok(answer),
        }
    }
}

/// A request that got a 429 was not carried out, so even a write is safe to repeat.
fn pause_after<B>(method: &Method, answer: &Response<B>) -> Option<Duration> {
    let asked = answer.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    let asked = asked.map(Duration::from_secs);
    match answer.status() {
        StatusCode::TOO_MANY_REQUESTS => asked.or(Some(USUAL_PAUSE)),
        status if status.is_server_error() && method == Method::GET => asked,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use crate::{Access, Api, Kind};
    use queueproof_host::test_server::{Server, reply};

    const BUSY: &str = "429 Busy\r\nretry-after: 0";

    /// The server refuses so many times, and then answers.
    async fn refusing(status: &'static str, times: usize, context: Option<&str>) -> (Api, Server) {
        let server = Server::start(move |turn, _| match turn < times {
            true => reply(status, b""),
            false => reply("200 OK", br#"{"metadata": {"resourceVersion": "1"}}"#),
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        let config = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": server.url}}],
        });
        std::fs::write(&file, config.to_string()).unwrap();
        let access = Access { kubeconfig: file.path().into(), context: context.map(Into::into) };
        (Api::connect(&access).await.unwrap(), server)
    }

    #[rstest]
    #[case("get", BUSY, true)]
    #[case("list", BUSY, true)]
    #[case("watch", BUSY, true)]
    #[case("create", BUSY, true)]
    #[case("get", "429 Busy", true)]
    #[case("list", "500 Oops\r\nretry-after: 0", true)]
    #[case("list", "503 Down", false)]
    #[case("create", "504 Late\r\nretry-after: 0", false)]
    #[tokio::test]
    async fn only_what_is_safe_to_repeat_is_tried_again(
        #[case] verb: &str,
        #[case] status: &'static str,
        #[case] is_repeated: bool,
    ) {
        let ((api, server), jobs) =
            (refusing(status, 1, Some("c")).await, Kind::new("batch/v1", "Job"));
        let outcome = match verb {
            "get" => api.get(&jobs, "a", "b").await.map(drop),
            "list" => api.list(&jobs, "").await.map(drop),
            "watch" => api.watch(&jobs, "", 1).await.map(drop),
            _ => api.create(&json!({"apiVersion": "batch/v1", "kind": "Job"})).await,
        };
        assert_eq!(outcome.is_ok(), is_repeated, "{outcome:?}");
        assert_eq!(server.requests().len(), if is_repeated { 2 } else { 1 });
    }

    #[tokio::test]
    async fn the_pause_is_as_long_as_the_server_asks() {
        let (api, _) = refusing("429 Busy\r\nretry-after: 2", 1, Some("c")).await;
        let start = std::time::Instant::now();
        api.is_ready().await.unwrap();
        assert!(start.elapsed().as_secs() >= 2);
    }

    #[rstest]
    #[case::a_users(Some("c"), 11)]
    #[case::our_own(None, 1)]
    #[tokio::test]
    async fn a_server_that_stays_busy_is_given_up_on(
        #[case] context: Option<&str>,
        #[case] tries: usize,
    ) {
        let (api, server) = refusing(BUSY, usize::MAX, context).await;
        assert!(crate::has_code(&api.is_ready().await.unwrap_err(), 429));
        assert_eq!(server.requests().len(), tries);
    }
}
