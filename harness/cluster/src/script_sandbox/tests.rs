//! Real sandboxes, against servers on loopback.

use std::{fs, os::unix::fs::PermissionsExt, sync::mpsc};

use queueproof_host::test_server::{listen, reply};
use queueproof_store::{Sources, Store};
use tokio::net::TcpListener;

use super::*;

/// Prints the answer to a request that is sent to the proxy as it is.
const ASK_PROXY: &str =
    r#"ask() { exec 3<>"/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}"; printf "$1" >&3; cat <&3; }"#;

/// Returns its port, and each request that it gets.
fn server() -> (u16, mpsc::Receiver<String>) {
    let (heard, requests) = mpsc::channel();
    let address = listen(None, move |caller| {
        let mut request = [0; 512];
        let length = caller.read(&mut request)?;
        heard.send(String::from_utf8_lossy(&request[..length]).into()).unwrap();
        caller.write_all(&reply("200 OK", b"served\n"))
    });
    (address.port(), requests)
}

pub(super) async fn run_in(
    script: &str,
    seconds: u64,
    set_up: impl FnOnce(&mut ScriptSandbox),
) -> (Ending, String) {
    let tools =
        Store::open().unwrap().tools(&["bwrap"], &Sources::from_environment()).await.unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let (file, log) = (scratch.path().join("script"), scratch.path().join("log"));
    fs::write(&file, format!("{ASK_PROXY}\n{script}")).unwrap();
    let mut sandbox = ScriptSandbox::new(tools.path("bwrap").unwrap(), scratch.path());
    set_up(&mut sandbox);
    let ending = sandbox.run(&file, &log, Duration::from_secs(seconds)).await.unwrap();
    (ending, fs::read_to_string(log).unwrap())
}

async fn run(script: &str, allowed: &[String]) -> (Ending, String) {
    let allowed = allowed.iter().map(|it| it.parse().unwrap()).collect();
    run_in(script, 60, |it| it.allowed = allowed).await
}

/// Returns the output of a script that has this folder on its `PATH`, and the system's.
async fn run_with_path(script: &str, folder: &Path) -> String {
    let path = env::join_paths([folder, "/usr/bin".as_ref(), "/bin".as_ref()]).unwrap();
    run_in(script, 60, |it| it.variables.push(("PATH".into(), path.into()))).await.1
}

#[tokio::test]
async fn only_an_allowed_port_of_the_machine_is_reached() {
    let ((own, asked_own), (other, asked_other)) = (server(), server());
    let script = format!(
        r#"for port in {own} {other}; do (exec 3<>/dev/tcp/127.0.0.1/$port && echo hello >&3 && cat <&3); done
        ask 'CONNECT 127.0.0.1:{other} HTTP/1.1\r\n\r\n'"#
    );
    let (ending, log) = run(&script, &[format!("127.0.0.1:{own}")]).await;
    assert_eq!(log.matches("served").count(), 1, "{log}");
    assert_eq!(asked_own.try_recv().unwrap(), "hello\n");
    assert!(asked_other.try_recv().is_err());
    let refusal = "403 queueproof blocks 127.0.0.1; --allow-host 127.0.0.1 opens it";
    assert!(log.contains(refusal), "{log}");
    assert_eq!(ending.blocked, ["127.0.0.1"]);
}

#[tokio::test]
async fn an_allowed_host_is_reached_through_the_proxy_and_another_is_named() {
    let (port, asked) = server();
    let script = format!(
        r#"ask 'GET http://LocalHost:{port}/index.yaml HTTP/1.1\r\nConnection: keep-alive\r\n\r\n'
        ask 'CONNECT localhost:{port} HTTP/1.1\r\n\r\ninside'
        ask 'GET http://charts.invalid/?token=a HTTP/1.1\r\n\r\n'"#
    );
    let (ending, log) = run(&script, &["localhost".into()]).await;
    assert_eq!(asked.try_recv().unwrap(), "GET /index.yaml HTTP/1.1\r\nConnection: close\r\n\r\n");
    assert_eq!(asked.try_recv().unwrap(), "inside");
    assert_eq!((log.matches("served").count(), ending.blocked), (2, vec!["charts.invalid".into()]));
}

#[tokio::test]
async fn a_second_request_on_one_connection_goes_nowhere() {
    let (port, asked) = server();
    let script = format!(
        r"ask 'GET http://localhost:{port}/first HTTP/1.1\r\n\r\nGET http://other.invalid/second HTTP/1.1\r\n\r\n'"
    );
    let (_, log) = run(&script, &["localhost".into()]).await;
    let first = asked.try_recv().unwrap().to_lowercase();
    assert_eq!(first, "get /first http/1.1\r\nconnection: close\r\n\r\n");
    assert!(asked.try_recv().is_err(), "{log}");
}

#[tokio::test]
async fn a_tunnel_to_a_url_and_not_to_a_host_is_refused() {
    let (port, asked) = server();
    let script = format!(r"ask 'CONNECT http://localhost:{port}/ HTTP/1.1\r\n\r\ninside'");
    let (_, log) = run(&script, &["localhost".into()]).await;
    assert!(asked.try_recv().is_err() && !log.contains("200 OK"), "{log}");
}

#[tokio::test]
async fn a_server_of_its_own_is_reached_by_a_client_that_uses_the_proxy() {
    let script = r#"coproc perl -MIO::Socket::INET -e '$| = 1; $s = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1:8001"); print "up\n"; $c = $s->accept; print $c "HTTP/1.1 200 OK\r\n\r\nown ", scalar <$c>; shutdown $c, 1; 1 while <$c>'
        read -r <&"${COPROC[0]}"; ask 'GET http://localhost:8001/metrics HTTP/1.1\r\n\r\n'"#;
    let (ending, log) = run(script, &[]).await;
    assert!(log.contains("own GET /metrics") && ending.blocked.is_empty(), "{log}");
}

#[tokio::test]
async fn a_socket_in_a_folder_that_it_sees_cannot_be_opened() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("agent.sock");
    let agent = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    agent.set_nonblocking(true).unwrap();
    let script = format!(
        r#"test -S '{0}' && perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => q({0})) or die "refused: $!"'"#,
        socket.display()
    );
    let log = run_with_path(&script, folder.path()).await;
    assert!(log.contains("refused: Operation not permitted") && agent.accept().is_err(), "{log}");
}

#[tokio::test]
async fn it_finds_the_users_programs_and_not_the_files_beside_them() {
    let folder = tempfile::tempdir().unwrap();
    let at = |path: &str| folder.path().join(path);
    for path in ["own/bin", "tool/bin", "tool/lib"] {
        fs::create_dir_all(at(path)).unwrap();
    }
    fs::write(at("tool/bin/greet"), format!("#!/bin/sh\ncat '{}'", at("tool/lib/words").display()))
        .unwrap();
    fs::set_permissions(at("tool/bin/greet"), fs::Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::symlink(at("tool/bin/greet"), at("own/bin/greet")).unwrap();
    fs::write(at("tool/lib/words"), "hello\n").unwrap();
    fs::write(at("own/credentials"), "hunter2").unwrap();
    let script = format!(
        "greet; cat '{0}/own/credentials' 2>/dev/null; touch '{0}/own/bin/new' 2>/dev/null; ls -A ~; test -w . && head -1 Cargo.toml",
        folder.path().display()
    );
    let log = run_with_path(&script, &at("own/bin")).await;
    assert_eq!(log, "hello\n[package]\n");
    assert!(!at("own/bin/new").exists());
}

#[tokio::test]
async fn what_it_has_detached_ends_with_it() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let name = format!("detached-{port}");
    let script = format!(
        "setsid bash -c 'exec -a {name} sleep 600' & exec 3<>/dev/tcp/127.0.0.1/{port}; cat <&3; exit 7"
    );
    let is_running = || {
        let mut processes = fs::read_dir("/proc").unwrap().flatten();
        processes.any(|it| {
            fs::read(it.path().join("cmdline")).is_ok_and(|it| it.starts_with(name.as_bytes()))
        })
    };
    let until = async |wanted| {
        let probe = async || Some(()).filter(|()| is_running() == wanted).context("not yet");
        wait::until("the process", Duration::from_secs(30), probe).await.unwrap()
    };
    let let_go = async {
        let _caller = listener.accept().await.unwrap();
        until(true).await
    };
    let allowed = [format!("127.0.0.1:{port}")];
    let ((ending, log), ()) = tokio::join!(run(&script, &allowed), let_go);
    assert_eq!(ending.status.and_then(|it| it.code()), Some(7), "{log}");
    until(false).await;
}

#[tokio::test]
async fn it_is_killed_at_its_deadline() {
    assert!(run_in("sleep 600", 1, |_| {}).await.0.status.is_none());
}

#[tokio::test]
async fn where_there_is_no_sandbox_that_is_an_error() {
    let error = check(Path::new("/bin/false")).await.unwrap_err();
    assert!(error.to_string().contains("user namespaces"), "{error}");
}

#[test]
fn what_is_not_one_host_is_refused() {
    for text in ["", "https://a.example", "*.a.example", "a,b", "me@a.example", "a.example:http"] {
        assert!(text.parse::<AllowedHost>().is_err(), "{text}");
    }
}
