//! How a user's cluster is reached: through proxies, with OIDC, and while it is busy.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    net::SocketAddr,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use queueproof_host::test_server::{self, Stream, header_of, read_bytes, read_request, reply};
use rstest::rstest;
use serde_json::{Value, json};

use crate::user::{User, assert_says, expect, until};

/// What `snapshot` says once it has read the whole of an empty cluster.
const WAS_READ: &str = "the cluster has no object of Kueue's";

/// With `https`, the server's certificate is written to the user's `ca.pem`.
fn listen(
    user: &User,
    scheme: &str,
    talk: impl Fn(&mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
) -> SocketAddr {
    let tls = (scheme == "https").then(|| {
        let (tls, certificate) = test_server::self_signed();
        user.write("ca.pem", certificate);
        tls
    });
    test_server::listen(tls, talk)
}

/// Answers as a cluster with nothing in it. A watch stays open until the client leaves.
fn empty_cluster(client: &mut dyn Stream, request: &str) -> io::Result<()> {
    if request.contains("watch=true") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        return read_bytes(client, 1).map(drop);
    }
    let kinds = "ConfigMap CustomResourceDefinition Deployment Event Lease LimitRange Namespace NetworkPolicy \
        Node Pod PodDisruptionBudget PriorityClass ResourceQuota RuntimeClass Service StatefulSet \
        MutatingWebhookConfiguration ValidatingWebhookConfiguration";
    let resources = Vec::from_iter(kinds.split(' ').map(|kind| {
        let name = kind.to_lowercase();
        json!({"kind": kind, "name": name, "singularName": "", "namespaced": true, "verbs": []})
    }));
    // It reads as a list, as an object and as the discovery of any group.
    let answer = json!({
        "metadata": {"uid": "1", "resourceVersion": "1"},
        "items": [],
        "groupVersion": "v1",
        "resources": resources,
    });
    client.write_all(&reply("200 OK", answer.to_string().as_bytes()))
}

/// Answers for an empty cluster itself, to one who logs in as `me` with `p@ss`.
fn proxy(user: &User, scheme: &'static str) -> String {
    let address = listen(user, scheme, move |client| {
        if scheme == "socks5" {
            let methods = read_bytes(client, 2)?[1];
            read_bytes(client, methods.into())?;
            client.write_all(&[5, 2])?;
            assert_eq!(read_bytes(client, 9)?, b"\x01\x02me\x04p@ss");
            client.write_all(&[1, 0])?;
            assert_eq!(read_bytes(client, 18)?, b"\x05\x01\x00\x03\x0bapi.invalid\x00\x50");
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        } else {
            let request = read_request(client)?;
            assert_says(&request, "CONNECT api.invalid:80 ");
            assert_says(&request, &STANDARD.encode("me:p@ss"));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        }
        let request = read_request(client)?;
        empty_cluster(client, &request)
    });
    format!("{scheme}://me:p%40ss@{address}")
}

fn on_cluster(user: &User, line: &str, cluster: Value, login: Value) -> Command {
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": login}],
    });
    user.write("config", config.to_string());
    user.command(&format!("{line} --kubeconfig config"))
}

fn snapshot(user: &User, cluster: Value) -> Command {
    on_cluster(user, "snapshot", cluster, json!({}))
}

#[rstest]
fn proxy_url_is_used_with_its_login(#[values("http", "https", "socks5")] scheme: &'static str) {
    let user = User::new();
    let mut cluster = json!({"server": "http://api.invalid", "proxy-url": proxy(&user, scheme)});
    if scheme == "https" {
        cluster["certificate-authority"] = json!("ca.pem");
    }
    assert_says(&expect(snapshot(&user, cluster).env("NO_PROXY", "*"), 3), WAS_READ);
}

#[test]
fn the_environments_proxy_is_used() {
    let user = User::new();
    let mut command = snapshot(&user, json!({"server": "http://api.invalid"}));
    command.env("http_proxy", proxy(&user, "http")).env("NO_PROXY", "other.invalid,");
    assert_says(&expect(&mut command, 3), WAS_READ);
}

#[test]
fn the_environments_proxy_is_not_even_read_for_loopback() {
    let user = User::new();
    let server = listen(&user, "http", |client| {
        read_request(client).and_then(|it| empty_cluster(client, &it))
    });
    let mut command = snapshot(&user, json!({"server": format!("http://{server}")}));
    command.env("HTTP_PROXY", "no address").env("HTTPS_PROXY", "no address").env("NO_PROXY", ",");
    assert_says(&expect(&mut command, 3), WAS_READ);
}

#[rstest]
#[case(
    "https://me:hunter2@api.invalid",
    "http://me:hunter2@HOST",
    3,
    "through the proxy http://127"
)]
#[case("https://me:hunter2@api.invalid", "socks5://me:hunter2@HOST", 3, "through the proxy socks5")]
#[case("http://me:hunter2@HOST", "ftp://me:hunter2@HOST", 2, "proxy-url is not an http")]
#[case("http://me:hunter2@HOST", "", 3, "cannot read the cluster")]
#[case("http://me:hunter2 @HOST", "", 2, "cluster url")]
fn no_error_shows_the_password_of_an_address(
    #[case] server: &str,
    #[case] proxy: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = User::new();
    let host = listen(&user, "http", |_| Ok(())).to_string();
    let [server, proxy] = [server, proxy].map(|it| it.replace("HOST", &host));
    let printed = expect(&mut snapshot(&user, json!({"server": server, "proxy-url": proxy})), code);
    assert_says(&printed, words);
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[rstest]
#[case("snapshot", WAS_READ)]
#[case("watch --duration 1", "recording;")]
fn a_429_to_each_new_request_stops_nothing(#[case] line: &str, #[case] words: &str) {
    let (user, seen) = (User::new(), Arc::new(Mutex::new(BTreeSet::new())));
    let server = listen(&user, "http", move |client| {
        let request = read_request(client)?;
        let is_new = seen.lock().unwrap().insert(request.clone());
        match is_new {
            true => client.write_all(&reply("429 Too Many Requests\r\nretry-after: 0", b"")),
            false => empty_cluster(client, &request),
        }
    });
    let cluster = json!({"server": format!("http://{server}")});
    assert_says(&progress_of(&user, &mut on_cluster(&user, line, cluster, json!({}))), words);
}

/// What a command says on its way, whatever its verdict on an empty cluster.
fn progress_of(user: &User, command: &mut Command) -> String {
    let log = File::create(user.file("log")).unwrap();
    let mut child = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
    until("the command's end", || child.try_wait().unwrap().is_some());
    child.wait().unwrap();
    user.read("log")
}

fn id_token(expiry: i64) -> String {
    format!("head.{}.signature", URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

/// `watch` has two clients.
#[test]
fn an_expired_oidc_token_is_refreshed_once() {
    let (user, refreshes) = (User::new(), Arc::new(Mutex::new(0)));
    let (fresh, count) = (id_token(jiff::Timestamp::now().as_second() + 3600), refreshes.clone());
    let address = listen(&user, "https", move |client| {
        let request = read_request(client)?;
        let host = header_of(&request, "host").unwrap();
        let answer = |body: Value| reply("200 OK", body.to_string().as_bytes());
        client.write_all(&if request.contains("/.well-known/openid-configuration") {
            answer(json!({"token_endpoint": format!("https://{host}/token")}))
        } else if request.contains("refresh_token=first") {
            *count.lock().unwrap() += 1;
            answer(json!({"id_token": fresh, "refresh_token": "second"}))
        } else if request.contains(&fresh) {
            return empty_cluster(client, &request);
        } else {
            reply("401 Unauthorized", b"")
        })
    });
    let url = format!("https://{address}");
    let config = json!({"idp-issuer-url": url, "client-id": "me", "id-token": id_token(1), "refresh-token": "first"});
    let login = json!({"auth-provider": {"name": "oidc", "config": config}});
    let cluster = json!({"server": url, "certificate-authority": "ca.pem"});
    let mut watch = on_cluster(&user, "watch --duration 1", cluster, login);
    assert_says(&progress_of(&user, watch.env("SSL_CERT_FILE", "ca.pem")), "recording;");
    assert_eq!(*refreshes.lock().unwrap(), 1);
}
